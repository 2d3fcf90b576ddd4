"""A client with none of Tidewire's code: plain.py TRANSPORT RESOURCE NAME [PAYLOAD].

With a payload it publishes that. Without one it prints `subscribed`, and then the payload of one message.
"""

import asyncio
import json
import sys

transport, resource, name, *payloads = sys.argv[1:]


async def nats():
    import nats

    client = await nats.connect("nats://127.0.0.1:4222")
    if payloads:
        await client.publish(name, payloads[0].encode())
    else:
        subscription = await client.subscribe(name)
        await client.flush(timeout=100)
        print("subscribed")
        print((await subscription.next_msg(timeout=100)).data.decode())
    await client.flush(timeout=100)


async def rabbitmq():
    import pika

    channel = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1")).channel()
    if payloads:
        channel.confirm_delivery()
        return channel.basic_publish("tidewire", name, payloads[0])
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, "tidewire", name)
    print("subscribed")
    print(next(channel.consume(queue, auto_ack=True))[2].decode())


async def aws():
    import boto3

    sqs = boto3.client("sqs")
    queue = sqs.get_queue_url(QueueName=resource)["QueueUrl"]
    if payloads:
        body = json.dumps({"$tidewire": 1, "name": name, "payload": json.loads(payloads[0])}, separators=",:")
        if transport == "sqs":
            return sqs.send_message(QueueUrl=queue, MessageBody=body)
        sns = boto3.client("sns")
        return sns.publish(TopicArn=sns.create_topic(Name=resource)["TopicArn"], Message=body)
    print("subscribed")
    while not (messages := sqs.receive_message(QueueUrl=queue, WaitTimeSeconds=5).get("Messages")):
        pass
    envelope = json.loads(messages[0]["Body"])
    assert envelope["name"] == name, envelope
    print(json.dumps(envelope["payload"], separators=",:"))


asyncio.run({"nats": nats, "rabbitmq": rabbitmq, "sqs": aws, "sns": aws}[transport]())
