# Execution's image, with the toolchains that your projects build with. Agents' commands see what is
# installed under /usr, read-only.
#
#   docker build -f deploy/toolchains.Dockerfile --build-arg PACKAGES="golang" -t crewline-execution deploy

ARG BASE=crewline:0.2.0
FROM ${BASE}
ARG PACKAGES="build-essential nodejs npm"
USER root
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ${PACKAGES} \
 && rm -rf /var/lib/apt/lists/*
USER 10001
