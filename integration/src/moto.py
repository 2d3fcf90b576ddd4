"""Runs moto's server with each SQS operation atomic, as it is on AWS.

moto serves requests on threads and takes no lock. Deletes that overlap a send can lose that message, two
polls can be handed the same one, and a long poll on a FIFO queue judges groups by the state at its start.
"""

import collections
import threading
import time

from moto.server import main
from moto.sqs.models import Queue, SQSBackend

changes = collections.defaultdict(threading.Condition)


def atomic(operation):
    def run(backend, queue_name, *args, **kwargs):
        with changes[queue_name]:
            changes[queue_name].notify_all()
            return operation(backend, queue_name, *args, **kwargs)

    return run


def long_poll(receive):
    def run(backend, queue_name, count, wait, *args):
        end = time.monotonic() + wait
        with changes[queue_name]:
            while not (messages := receive(backend, queue_name, count, 0, *args)) and time.monotonic() < end:
                # Nothing signals the end of a delay or of a visibility timeout.
                changes[queue_name].wait(0.1)
            return messages

    return run


class Count:
    """A queue's depth, counted only when an answer shows it. moto counts several times for each message."""

    def __init__(self, queue, count):
        self.queue, self.count = queue, count

    def __str__(self):
        return str(self.count(self.queue))


for suffix in ["", "_delayed", "_not_visible"]:
    name = f"approximate_number_of_messages{suffix}"
    setattr(Queue, name, property(lambda queue, count=getattr(Queue, name).fget: Count(queue, count)))

for name in ["send_message", "delete_message", "change_message_visibility"]:
    setattr(SQSBackend, name, atomic(getattr(SQSBackend, name)))
    setattr(SQSBackend, f"{name}_batch", atomic(getattr(SQSBackend, f"{name}_batch")))
SQSBackend.receive_message = long_poll(SQSBackend.receive_message)

main()
