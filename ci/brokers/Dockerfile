# Every broker that the integration tests start, with a plain client for each. Build it with ci/image.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# policy-rc.d keeps the packages from starting their services during the build.
RUN printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        mosquitto mosquitto-clients nats-server python3-venv rabbitmq-server redis-server redis-tools \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

# ci/image fills wheels/ on hosts whose builds cannot reach a package index.
COPY . /tmp/build
RUN python3 -m venv /opt/venv \
 && if [ -d /tmp/build/wheels ]; then from="--no-index --find-links /tmp/build/wheels"; fi \
 && /opt/venv/bin/pip install --no-cache-dir ${from:-} -r /tmp/build/requirements.txt \
 && rm -rf /tmp/build

ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    AWS_EC2_METADATA_DISABLED=true
