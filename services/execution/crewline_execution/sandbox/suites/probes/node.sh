#!/usr/bin/env bash
# Stands before `node` on the PATH, since a script that sets NODE_OPTIONS replaces what was there.
folder=${0%/bin/node}
node=$(PATH=${PATH//"$folder/bin:"/} type -P node)
preload=" --require \"$folder/node.cjs\""
export NODE_OPTIONS=${NODE_OPTIONS//"$preload"/}

if [[ " $* " == *" --test "* && $("$node" --help) == *--test-reporter* ]]; then
    reporters=()
    [[ "$* $NODE_OPTIONS" == *--test-reporter* ]] || reporters+=(--test-reporter=spec)
    [[ "$* $NODE_OPTIONS" == *--test-reporter-destination* ]] ||
        reporters+=(--test-reporter-destination=stdout)
    reporters=("--test-reporter=$folder/node-test.cjs" --test-reporter-destination=stdout "${reporters[@]}")
    [[ ! -s $folder/only ]] || reporters+=("--require=$folder/node-only.cjs")
    [[ $NODE_OPTIONS ]] || unset NODE_OPTIONS
    : >"$folder/running/$$"
    PATH=${PATH//"$folder/bin:"/} exec "$node" "${reporters[@]}" "$@"
fi
NODE_OPTIONS+=$preload exec "$node" "$@"
