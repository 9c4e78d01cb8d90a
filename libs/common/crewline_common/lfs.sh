# Git's filter and merge driver for Git LFS files. It never uses the network: a pointer whose object
# isn't on this machine stays a pointer. Arguments: the action, a folder of objects, then git's own.
set -e
export LC_ALL=C
action=$1 shared=$2
shift 2
version='version https://git-lfs.github.com/spec/v1'
pointer="^$version"$'\noid sha256:([0-9a-f]{64})\nsize [0-9]+\n$'

# Reads the start of the input, and sets `oid` if all of it is a pointer.
peek() {
    oid='' nul=''
    if IFS= read -rd '' -n 200 start; then
        [ ${#start} = 200 ] || nul='\0'
    elif [[ $start =~ $pointer ]]; then
        oid=${BASH_REMATCH[1]}
    fi
    place=${oid:0:2}/${oid:2:2}/$oid
}

replay() {
    printf "%s$nul" "$start"
    cat
}

smudge() {
    peek
    if [ -n "$oid" ]; then
        [ ! -f "$shared/$place" ] || exec cat "$shared/$place"
        own=$(git rev-parse --git-common-dir)/lfs/objects
        [ ! -f "$own/$place" ] || exec cat "$own/$place"
    fi
    replay
}

clean() {
    peek
    if [ -n "$oid" ] || [ -z "$start$nul" ]; then
        replay
        return
    fi
    own=$(git rev-parse --git-common-dir)
    if [ -w "$own" ]; then draft=$(mktemp "$own/lfs.XXXXXX"); else draft=$(mktemp); fi
    trap 'rm -f "$draft"' EXIT
    replay >"$draft"
    # A file that was committed without LFS, whatever its attributes say, stays so until it changes.
    staged=$(git rev-parse -q --verify ":0:$1") || true
    if [ "$(git hash-object --no-filters "$draft")" = "$staged" ]; then
        cat "$draft"
        return
    fi
    sum=$(sha256sum <"$draft" 2>/dev/null || shasum -a 256 <"$draft")
    oid=${sum:0:64}
    place=${oid:0:2}/${oid:2:2}/$oid
    printf -v made '%s\noid sha256:%s\nsize %d\n' "$version" "$oid" "$(($(wc -c <"$draft")))"
    printf %s "$made"
    [ -z "$LFS_ONLY_LOOKING" ] && [ -w "$own" ] || return 0
    # The shared folder is a cache, and may have an object that was pruned where it came from.
    if [ ! -f "$shared/$place" ] || [ "$(printf %s "$made" | git hash-object --stdin)" != "$staged" ]; then
        mkdir -p "$own/lfs/objects/${place%/*}"
        mv "$draft" "$own/lfs/objects/$place"
    fi
}

# Merges the contents, not the pointers. A binary file is left as ours, in conflict.
merge() {
    for side in "$1" "$2" "$3"; do
        (smudge) <"$side" >"$side.lfs"
        mv "$side.lfs" "$side"
    done
    git merge-file --diff3 -L yours -L base -L incoming "$2" "$1" "$3" && status=0 || status=1
    (clean "$4") <"$2" >"$2.lfs"
    mv "$2.lfs" "$2"
    exit "$status"
}

"$action" "$@"
