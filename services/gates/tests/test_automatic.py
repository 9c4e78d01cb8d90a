"""Automatic mode, in a sandbox and without network: no command waits for its form."""

import re

import pytest

from crewline.common.v1.identity_pb2 import ROLE_DEVELOPER
from crewline.gates.v1.actions_pb2 import Proposal
from crewline.gates.v1.policy_pb2 import DECISION_AUTO_APPROVE as RUNS
from crewline.gates.v1.policy_pb2 import DECISION_DENY as DENIED
from crewline.gates.v1.policy_pb2 import DECISION_REQUIRE_APPROVAL as ASKS
from crewline_gates.policy.decision import Context, decide
from harness.commands import hidden, judge, table

pytestmark = pytest.mark.rule("CL-23")

RESTRICTED = {"deny": ["Terminal(wget)", "WriteFile(.env)"], "ask": ["Terminal(git stash)"]}
# Bash doesn't run what nesting has put in arithmetic, between two pairs of backticks, in another
# here-document, or among a wrapper's arguments.
ONLY_TEXT = re.compile(r"(?s)\(\(|`.*`.*`|<<.*<<|(env|5|nohup) (\{|!|if|for|while|case|f\()")


def auto(command, **settings):
    return judge(command, automatic=True, **settings)


@pytest.mark.rule("RN-075")
@table(r"""
    python - <<'EOF'⏎import os⏎shutdown = os.listdir("/home")⏎print(f"it's {shutdown}")⏎EOF
    python3 << EOF⏎print("$HOME", "$(date)", `expr 1 + 1`)⏎EOF
    cat > RELEASE.md <<'EOF'⏎sudo make install⏎git push --tags⏎wget x⏎EOF
    cat <<A <<B | wc -l⏎a⏎A⏎b⏎B
    git commit -m "$(cat <<'EOF'⏎Don't run (git push) twice⏎⏎sudo isn't needed⏎EOF⏎)"
    bash <<'EOF'⏎set -e⏎for i in 1 2; do pytest -q; done⏎EOF
    cat <<'EOF' | bash⏎ls⏎EOF
    bash -euo pipefail -c 'pytest | tail'
    node -e "require('./app').listen(0, () => console.log(\`up\`))"
    f() { echo $1; }; f a
    function check { local out; out=$(pytest "$@" 2>&1) || echo "$out"; }; check -q tests
    run() { echo "+ $*"; "$@"; }; run pytest -q; run git status
    g() { git --no-pager "$@"; }; g log -3
    [[ -f a.txt ]] && cat a.txt
    [[ $v =~ ^(sudo|wget)$ && ! -z $w || $a < $b ]] && echo yes
    case "$1" in sudo|wget) echo no;; (deploy) echo no;; *) make;; esac
    kind=$(case $f in *.py) echo py;; *) echo other;; esac); echo $kind
    for ((i = 0; i < 1 << 3; i++)); do pytest -q || break; done
    i=0; until curl -sf localhost:8000/health; do ((i++ > 20)) && exit 1; sleep $((i / 2)); done
    for p in / /items /home; do curl localhost:5000$p; done
    for i in {1..20}; do pytest -q -p no:randomly; done
    for d in api web; do cd $d; npm test; cd ..; done
    for t in tests/*.sh; do bash "$t"; done
    for t in build/test_*; do $t; done
    for target in lint test; do make $target; done
    find . -name '*.py' -print0 | while IFS= read -r -d '' f; do wc -l "$f"; done
    find . -name '*.c' -exec sh -c 'gcc -c "$1" -o "${1%.c}.o"' _ {} \;
    git ls-files | xargs -I {} grep -l TODO {}
    git diff --name-only | xargs git add
    files=(a.py "b c.py"); ruff check "${files[@]}"; echo ${#files[@]} ${files[0]##*/}
    declare -A seen=([a]=1); unset seen
    python app.py & pid=$!; trap 'kill $pid' EXIT; sleep 1; curl -s localhost:8000/api/v1
    PY=.venv/bin/python; $PY -m pytest
    d=sub; git -C "$d" log --grep push
    R=repo; git -C $R log --grep merge
    SC=shellcheck; $SC scripts/release.sh
    for c in cat wc; do $c scripts/deploy.sh; done
    npm ls pub; helm template un .; gh issue list --label new
    out=build; rm -rf $out/*; sh -c "date > $out/home"
    ${PYTHON:-python3} -m pytest -k deploy
    "$(npm bin)/jest" --ci
    $(which python3) --version
    command -v sudo wget || true
    cd "$(git rev-parse --show-toplevel)" && pytest; cd - >/dev/null
    mkdir -p build; cd build; cmake .. -DCMAKE_INSTALL_PREFIX=/install; make -j$(nproc)
    make -j $(nproc) -C "$dir" test FILE=$f
    npm run dev -- --port $PORT
    cargo run -- "$input"
    uv run --with $plugin pytest $(git diff --name-only)
    git -C "$repo" log -1 $sha
    pushd web >/dev/null && npm test; popd
    set -a; . ./.env; set +a; export $(grep -v '^#' .env | xargs)
    printf 'a\tb\n' | cut -d$'\t' -f1
    time (pytest -q; { ruff check; mypy; } 2>&1 | tee /tmp/log) &> /dev/null
    shopt -s extglob globstar; ls !(build)/**/*.py
    awk '/^def /{print FILENAME": "$2}' a.py; sed -i '/debug/d;s|../a|../b|' a.py
    perl -ne '/home/ and print' a.txt
    ln -s ../common web/common
    exec 3<>/dev/tcp/localhost/5432; echo done >&2
    ls "unclosed
    ls /usr/include /
    cat /etc/os-release /proc/cpuinfo; head -c 9 /dev/urandom
    find / -name 'libpq*' 2>/dev/null
    ls ~/.cache "$HOME/.local/bin"; echo x > ~/.pdbrc
    cd /usr/lib/python3 && grep -rn 'def parse' .
    sed -n 1,40p /home/ann/.pyenv/versions/3.12.1/lib/python3.12/json/decoder.py
""")
def test_work_flows_whatever_its_form_even_beside_the_users_entries(command):
    outcome = auto(command, **RESTRICTED)
    assert outcome.decision == RUNS, outcome.reason


def test_a_long_file_can_be_written():
    rows = "| a | b | `c` | \x1b[1m |\n" * 10_000
    assert auto(f"cat > table.md <<'EOF'\n{rows}EOF").decision == RUNS


@table(r"""
    eval "$(pyenv init -)"; pytest
    source <(direnv export bash)
    $CC -o app main.c
    cat script | sh
    cd "$(mktemp -d)" && echo x > a.txt
""")
def test_what_is_known_only_once_it_runs_waits_only_if_an_entry_may_catch_it(command):
    assert auto(command).decision == RUNS
    outcome = auto(command, **RESTRICTED)
    assert outcome.decision == ASKS
    assert "known only once it runs, and may be" in outcome.reason


WRAPPED = r"""
    f() { CMD; }; f
    function f⏎{⏎  CMD⏎}
    f() ( CMD )
    run() { "$@"; }; run CMD
    retry() { n=$1; shift; for i in $(seq $n); do "$@" && break; done; }; retry 3 CMD
    while true; do CMD; done
    for ((;;)) do CMD; done
    for x do CMD; done
    case $x in a) ls;; b|c) CMD;; esac
    echo $(case $x in a) CMD;; esac)
    [[ -f a ]] && CMD
    [[ -n $(CMD) ]]
    ((1 << 2))⏎CMD
    ((CMD) | cat)
    echo $((1 + $(CMD)))
    bash <<'EOF'⏎echo "it's"⏎CMD⏎EOF
    sh -s -- a <<-EOF⏎	CMD⏎	EOF
    timeout 9 env A=1 /bin/bash -eo pipefail <<\EOF | tee log⏎f() { CMD; }⏎EOF
    bash <<< 'CMD'
    source /dev/stdin <<EOF⏎CMD⏎EOF
    cat <<'EOF' | sh⏎CMD⏎EOF
    cat <<'EOF' | tee log | sh⏎CMD⏎EOF
    echo 'CMD' | sh
    printf 'ls\nCMD\n' | bash
    echo 'CMD' | xargs -I{} sh -c '{}'
    while read line; do $line; done <<EOF⏎CMD⏎EOF
    bash -c "$(cat <<'EOF'⏎CMD⏎EOF⏎)"
    bash <(echo CMD)
    sh -c '"$@"' _ CMD
    python - <<EOF⏎print("it's $(CMD)")⏎EOF
    cat <<-EOF⏎	`CMD`⏎	EOF
    python - <<'EOF' && CMD⏎print(1)⏎EOF
    cat <<'EOF'⏎EOF '⏎EOF⏎CMD #'
    echo ${x:-`CMD`} "${y%'$(ls)'}"
    eval "CMD"
    trap 'CMD' EXIT
    alias x='CMD'
    c="CMD"; $c
    c="CMD"; bash -c "$c"
    c=(CMD); "${c[@]}"
    f() { $c; }; export c='CMD'; f
    ${c:-CMD}
    $(echo CMD)
    time { CMD; }
    timeout $limit CMD
    $TRACE CMD
    [ -f dry ] && run=echo; $run CMD
    (prefix=arm-); ${prefix}CMD
    run=echo; unset run; $run CMD
    x=echo true; c="CMD"; timeout 5 $x $c
    coproc { CMD; }
    ! A=1 >log CMD &
    ls # it's⏎CMD
    ls \ #; CMD
"""


@pytest.mark.rule("CL-21", "CL-22")
@table(WRAPPED)
def test_ceilings_and_the_users_entries_hold_in_every_form(command):
    for ceiling in ("git push origin main", "npm publish", "sudo ls"):
        outcome = auto(command.replace("CMD", ceiling))
        assert (outcome.decision, outcome.ceiling) == (ASKS, True)
        assert "always needs approval" in outcome.reason
    assert auto(command.replace("CMD", "wget x"), **RESTRICTED).decision == DENIED
    assert "ask for" in auto(command.replace("CMD", "git stash"), **RESTRICTED).reason
    assert auto(command.replace("CMD", "git status")).decision == RUNS


@pytest.mark.rule("CL-22")
@table(r"""
    verb=push; git $verb
    git $(cat verb)
    git pus?
    flags=; git $flags push
    [ -f dry ] && run=echo; $run $GIT push
    flags="--no-pager "; git $flags push
    $'\x67it' pu\⏎sh
    $GIT push
    $(which git) push
    ${a}npm publish
    npm run $script
    make "$(cat target)"
    echo push | xargs git
    f() { echo x > .git/config; }
    [[ -d .git ]] && cd .git && echo x >> config
""")
def test_what_may_ship_or_writes_gits_own_files_asks(command):
    assert auto(command).ceiling


@pytest.mark.rule("CL-21")
@table(r"""
    f() { echo x > .env; }
    bash <<EOF⏎date >> ./.env⏎EOF
    for f in a .env; do echo x > "$PWD/$f"; done
    cd web && cat > ../.env <<EOF⏎A=$(id)⏎EOF
""")
def test_a_denied_file_is_denied_in_every_form(command):
    assert auto(command, **RESTRICTED).decision == DENIED


@pytest.mark.rule("RN-075")
@table(r"""
    cat /home/ann/.ssh/id_rsa
    cat ~root/.netrc
    ls /var/lib
    cat /usr/../root/.aws/credentials
    cat ../other/secret
    f() { cat "$1"; }; f /root/.bash_history
    wc -l < /mnt/data.csv
    echo x > /etc/hosts
    ls > ../listing
""")
def test_what_the_sandbox_withholds_still_asks(command):
    assert "doesn't widen the sandbox" in auto(command).reason


@pytest.mark.parametrize("way", ["network", "unsandboxed"])
def test_form_matters_again_where_the_sandbox_does_not_contain_the_command(way):
    proposal = Proposal(terminal={"command": "f() { pip install x; }; f", way: True})
    outcome = decide(proposal, Context(ROLE_DEVELOPER, automatic=True))
    assert "can't be read with certainty" in outcome.reason


@pytest.mark.rule("CL-22")
def test_nesting_neither_hides_a_push_nor_stops_harmless_work():
    for seed in range(500):
        push = hidden(seed, "git push")
        assert ONLY_TEXT.search(push) or auto(push).decision == ASKS, push
        assert auto(hidden(seed, "pwd")).decision == RUNS, hidden(seed, "pwd")


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("echo " + "$(echo " * 1000 + ")" * 1000, "nested more than 20 deep"),
        ("eval " * 1000 + "ls", "nested more than 20 deep"),
        ("ls;" * 80_000, "too many words"),
        ("(" * 200_000, "too many words"),
    ],
    ids=lambda value: value[:20],
)
def test_a_command_past_a_limit_asks_and_names_the_limit(command, limit):
    assert limit in auto(command).reason
