#!/usr/bin/env bash
# Stands before a program of a virtual environment that can't be written to, such as pipx's pytest.
folder=${0%/bin/*}
program=$(PATH=${PATH//"$folder/bin:"/} type -P "${0##*/}")
PYTHONPATH=$folder/site${PYTHONPATH+:$PYTHONPATH} exec "$program" "$@"
