# Any Debian image with Python 3.11 or later and its venv module will do. .ci/run tests on the version named here.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/filecue
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY service service
# pip compiles the bytecode now, which a read-only root couldn't keep later.
RUN /opt/filecue/bin/pip install --no-cache-dir --disable-pip-version-check --constraint requirements.lock '.[all]'

FROM ${BASE_IMAGE}
# The state's folder is group 0's too, for platforms that pick the user id.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 filecue \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /tmp --shell /usr/sbin/nologin filecue \
    && install --directory --owner 10001 --group 0 --mode 0770 /var/lib/filecue
COPY --from=build /opt/filecue /opt/filecue

ENV PATH=/opt/filecue/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    PYTHONDONTWRITEBYTECODE=1 \
    FILECUE_LISTEN=0.0.0.0:8080 \
    FILECUE_STATE=/var/lib/filecue/filecue.db
WORKDIR /etc/filecue
# A number, since Kubernetes can't check runAsNonRoot against a name.
USER 10001:10001
EXPOSE 8080
# tini reaps what jobs leave behind, with -s also where it isn't process 1. It signals only filecue, which drains.
ENTRYPOINT ["tini", "-s", "--", "filecue"]
CMD ["run"]
