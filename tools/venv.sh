#!/bin/sh
# Makes a virtual environment with pip in it: `venv.sh PYTHON FOLDER`.
set -eu
python=$1 venv=$2

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
  echo "Crewline needs Python 3.11 or newer. Name one: make PYTHON=python3.12" >&2
  exit 1
}
if "$python" -c 'import ensurepip' 2>/dev/null; then
  exec "$python" -m venv "$venv"
fi

# Debian leaves ensurepip out of python3. Its wheel of pip can be had without root.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial"
apt="apt-get -qq -oDir::State::Lists=$scratch/lists -oDir::Cache=$scratch -oAPT::Sandbox::User=$(id -un)"
(cd "$scratch" && $apt update && $apt download python3-pip-whl && dpkg --extract ./*.deb .) || {
  echo "This Python has no pip. Install it with: sudo apt install python3-venv" >&2
  exit 1
}
"$python" -m venv --without-pip "$venv"
wheel=$(echo "$scratch"/usr/share/python-wheels/pip-*.whl)
"$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
