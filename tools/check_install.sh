#!/bin/sh
# Installs Crewline outside the checkout, from its wheel and from a git URL, and runs each demo.
set -eu
python=$(realpath --no-symlinks "$1") checkout=$PWD
scratch=$(mktemp -d)
export CREWLINE_HOME="$scratch/home" CREWLINE_TOOLS_DIR="$checkout/.tools"
crewline=$scratch/venv/bin/crewline
trap '[ ! -x "$crewline" ] || "$crewline" down; rm -rf "$scratch"' EXIT

"$python" -m build --outdir "$scratch" >/dev/null
sh tools/venv.sh "$python" "$scratch/venv"
cd "$scratch"
for source in "$scratch"/crewline-*.whl "git+file://$checkout"; do
  echo "== $source"
  venv/bin/pip install --quiet --disable-pip-version-check "$source"
  "$crewline" demo </dev/null >demo.log 2>&1 || { cat demo.log; exit 1; }
  grep "The tests pass" demo.log
  "$crewline" down
  venv/bin/pip uninstall --quiet --yes crewline
  rm -rf "$CREWLINE_HOME"
done
