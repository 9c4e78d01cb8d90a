# One image runs every service: `docker run IMAGE serve gates`.

FROM python:3.11-slim-bookworm AS build
# `--build-arg EXTRAS=[embeddings]` adds in-process embeddings.
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/crewline \
 && /opt/crewline/bin/pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS}"

FROM python:3.11-slim-bookworm
RUN apt-get update \
 && apt-get install --yes --no-install-recommends bubblewrap git locales make tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --no-create-home --home-dir /tmp crewline \
 && install -d -o crewline /data
COPY --from=build /opt/crewline /opt/crewline
# Only the command is on the PATH: agents get the image's Python, without Crewline's packages.
RUN ln -s /opt/crewline/bin/crewline /usr/local/bin/crewline
USER 10001
ENTRYPOINT ["tini", "--", "crewline"]
