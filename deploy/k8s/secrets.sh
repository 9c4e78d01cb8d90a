#!/bin/sh
# Prints new secrets for an install, as a file that both kubectl and a shell can read.
#
#   sh secrets.sh [NATS_URL] > crewline.env
#
# Without a URL, the secrets suit the trial's own NATS.
set -eu
random() { od -An -N32 -tx1 /dev/urandom | tr -d ' \n'; }

for name in OWNER_TOKEN SIGNING_SECRET MASTER_KEY OAUTH_STATE_SECRET COOKIE_SECRET \
  GRAFANA_PASSWORD POSTGRES_PASSWORD; do
  echo "$name=$(random)"
done
for service in GATES LLM_GATEWAY GIT BACKLOG EXECUTION; do
  echo "${service}_TOKEN=$(random)"
  echo "${service}_DATABASE_PASSWORD=$(random)"
done

# NATS reads a value that starts with a digit as a number.
password=n$(random)
echo "NATS_PASSWORD=$password"
echo "NATS_URL=${1:-nats://crewline:$password@nats:4222}"
