# docker build -t zentf-run .                            the newest TensorFlow
# docker build -t zentf-run --build-arg EXTRA=zentf .    TensorFlow 2.21 with AMD's plugin
#
# BASE is any Debian or Ubuntu image. One without Python gets the distribution's.
ARG BASE=python:3.12-slim
FROM ${BASE}
ARG EXTRA=cpu

RUN apt-get update \
 && apt-get install -y --no-install-recommends libgomp1 $(command -v python3 >/dev/null || echo python3-venv) \
 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY scripts /src/scripts
COPY models /src/models
COPY zentf_launch /src/zentf_launch
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir "/src[${EXTRA}]" \
 && rm -rf /src

# The user has no home, and Keras wants one for its settings.
ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv KERAS_HOME=/tmp/keras \
    ZENTF_RUN_CACHE=/var/cache/zentf-launch
# To warm the store, an image that is built on this one runs its program once:
#   RUN ["zentf-run", "serve.py", "--self-test"]
RUN install -d -o 10001 -g 10001 -m 700 /var/cache/zentf-launch
USER 10001:10001
WORKDIR /app
ENTRYPOINT ["zentf-run"]
CMD ["--help"]
