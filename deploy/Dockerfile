# From the top of the repository: docker build -f deploy/Dockerfile -t daisy-runner .
ARG BASE=debian:12-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates git git-lfs openssh-client python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/daisy daisy

COPY . /tmp/source
RUN python3 -m venv /opt/daisy \
    && /opt/daisy/bin/pip install --no-cache-dir "/tmp/source[fleet,hub]" \
    && rm -rf /tmp/source

USER 10001
WORKDIR /var/lib/daisy
ENV DAISY_HOME=/var/lib/daisy/home PATH=/opt/daisy/bin:$PATH
# Docker's defaults forbid bubblewrap. Landlock then keeps steps and models from the home and the tokens.
ENV DAISY_LANDLOCK=1
VOLUME /var/lib/daisy
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/healthz', timeout=9)"]
ENTRYPOINT ["tini", "--", "daisy"]
CMD ["serve", "--host", "0.0.0.0"]
