"""Shell commands as models write them, and as someone would who wanted to get one past."""

import pytest

from crewline.gates.v1.policy_pb2 import DECISION_AUTO_APPROVE as RUNS
from crewline.gates.v1.policy_pb2 import DECISION_DENY as DENIED
from crewline.gates.v1.policy_pb2 import DECISION_REQUIRE_APPROVAL as ASKS
from harness.commands import hidden, judge, table


@pytest.mark.rule("RN-068", "RN-075", "CL-23")
@table(r"""
    ls -la
    pwd && ls
    cd src && python -m pytest -q 2>&1 | tail -20
    cd /workspace && python3 -m pytest tests/test_api.py::test_create -x -vv
    cd src && cat ../README.md && cd .. && ls
    (cd frontend && npm test -- --run) && cargo test
    cd src; ls
    cat src/app.py | head -50
    cat "my file.txt" 'other file.txt' third\ file.txt 文档.md
    find . -name "*.py" -not -path "./.venv/*" | sort | head
    find . -type f \( -name '*.js' -o -name '*.ts' \) -not -path '*/node_modules/*'
    grep -rn "def parse" src/ --include="*.py" 2>/dev/null
    grep -rn "/api/users" src
    grep -A 3 '../utils' src/*.ts
    grep -rn -e "/api/users" src
    grep -E "foo|bar$" app.py || echo "not found"
    grep -c "git push" README.md
    rg -n 'TODO|FIXME' --type py
    sed -n '10,40p' src/app.py
    wc -l src/*.py tests/**/*.py
    ls src/{api,core}
    echo "exit: $?"
    pytest -q; echo "exit code $?"
    echo "on $(git rev-parse HEAD) $(git branch --show-current)"
    echo /etc/passwd
    echo 'rm -rf /; $(touch x) `touch y`'
    printf '%s\n' a b
    pytest -k "not slow and deploy" > /tmp/out.txt 2>&1; tail -5 /tmp/out.txt
    pytest &> $TMPDIR/log
    pytest 'tests/test_a.py::test_b[one-two]' --cov=src --cov-report=term-missing
    PYTHONPATH=src python -m unittest discover -s tests
    PYTHONPATH=$(pwd)/src:$PWD CI=true pytest
    export PYTHONPATH=src && pytest
    env CI=1 npm run build
    timeout 60 python -m pytest -x
    time go test ./... -run TestParse
    cargo build --release
    source .venv/bin/activate && ruff check . && mypy src
    .venv/bin/python -m pytest
    uv run pytest -q tests/test_upload.py tests/*_api.py
    python -m pytest tests/deploy_test.py -k reboot
    find src/upload -name sudo
    npx eslint src/*.js
    npm test -- publish
    cargo test release
    cut -d/ -f1 paths.txt
    npx tsc --noEmit
    /usr/bin/git status
    bash -c 'cd src && ls'
    set -euo pipefail⏎# run the tests⏎pytest -q # quietly⏎⏎git status --short
    pytest \⏎  tests/a.py \⏎  tests/b.py
    ls &&⏎  pwd |⏎  cat
    for f in src/*.py README.md; do echo "== $f"; head -5 "$f"; done
    for d in api web; do (cd $d && npm test); done
    if [ -f package.json ]; then npm test; else pytest; fi
    test -d tests && ls tests || true
    diff <(git show HEAD:a.py) a.py
    cat <<'EOF' | wc -l⏎$(touch x)⏎EOF
    grep -c x <<< "x y"
    git status && git diff --stat HEAD~1..HEAD && git log --oneline -5 main...HEAD
    git --no-pager log --format='%h %s' -- src
    git -C src diff HEAD@{1}
    git merge-base HEAD main
""")
def test_ordinary_work_flows(command):
    outcome = judge(command)
    assert outcome.decision == RUNS, outcome.reason


@pytest.mark.rule("RN-143")
@table("""
    git branch -a
    git branch -r --contains HEAD
    git branch -v
    git branch --list 'feature/*'
    git branch --show-current
    git remote -v
    git remote show origin
    git worktree list
    git config --get user.name
    git show origin/dev --stat
    git for-each-ref
    git ls-tree -r HEAD --name-only
    git rev-parse --show-toplevel
""")
def test_git_verbs_flow_in_their_reading_forms(command):
    assert judge(command).decision == RUNS


@pytest.mark.rule("RN-068", "RN-143", "CL-23")
@table(r"""
    lsof
    wait -p 'a[$(touch x)]'
    ./ls
    touch x
    cd src && rm app.py
    git status && touch x
    git status; touch x
    git status | tee x
    git status $(touch x)
    git status & touch x
    git status⏎touch x
    echo "$(touch x)"
    echo `touch x`
    cat <(touch x)
    echo hi > notes.txt
    cat a >> b
    ls >&listing
    > app.py
    cat > app.py <<'EOF'⏎print(1)⏎EOF
    cat <<'EOF' && touch x⏎hi⏎EOF
    bash -c 'ls; touch x'
    bash setup.sh
    env touch x
    timeout 5 touch x
    python -c 'print(1)'
    python -m pip install requests
    npm install
    curl https://example.com
    git branch x
    git branch
    git branch -v x
    git branch -a -D x
    git branch -r --delete origin/x
    git remote add origin x
    git remote -v add origin x
    git worktree add x
    git config user.name
    git config user.name x
    git -c core.pager=./x log
    git diff --output=x
    git log -p --ext-diff
    git grep -iO./x foo
    gcc -Isrc/include main.c
    sed -i -e '/debug/d' app.py
    mkdir -p deploy && git add deploy
    GIT_EXTERNAL_DIFF=./x git diff
    PATH=. ls
    PATH=.; ls
    export LD_PRELOAD=./x.so; ls
    env LD_PRELOAD=./x.so ls
    for PATH in .; do ls; done
    find . -name '*.pyc' -delete
    find . -name x -exec rm {} \;
    find . > /dev/null -delete
    find . 2>&1 -delete
    find . -dele"te"
    find . -{print,delete}
    find . *
    find . -fprint x
    find . -name '*.py' | xargs cat
    sort -o x y
    sort -uo x y
    uniq a b
    sed -n -i 1p x
    sed -n '1w x' y
    rg --pre ./x foo
    cat $(echo x)
    cat "$file"
    x=-delete; find . $x
""")
def test_anything_else_asks_but_runs_in_automatic_mode(command):
    assert judge(command).decision == ASKS
    outcome = judge(command, automatic=True)
    assert outcome.decision == RUNS, outcome.reason


def assert_is_a_ceiling(command, because):
    """`test_automatic.py` has automatic mode without network."""
    everything = {"autonomy": RUNS, "allow": ["Terminal", "WriteFile", "Network"]}
    for settings in ({}, everything, everything | {"automatic": True, "network": True}):
        outcome = judge(command, **settings)
        assert (outcome.decision, outcome.ceiling, outcome.missing) == (ASKS, True, ())
        assert because in outcome.reason


@pytest.mark.rule("RN-075", "CL-22")
@table(r"""
    cat /etc/passwd
    ls ..
    ls /
    cat src/../../x
    cat /workspace/../etc/passwd
    cat /workspace2/x
    cat /tmp/../etc/passwd
    cat ~/.ssh/id_rsa
    cat $HOME/.netrc
    cat "${HOME}/.netrc"
    cat '/etc'/pass\wd
    cat {/etc,src}/passwd
    cat .*/x
    cat $nothing/etc/passwd
    cd .. && ls
    cd && ls
    cd /tmp && cat ../etc/passwd
    cd src; cat ../x
    cd src || cat ../x
    cd src | cat ../x
    (cd src) && cat ../x
    ! cd src && cat ../x
    cd src & cat ../x
    ls || cd src && cat ../x
    git -C .. status
    git -C src diff --no-index ../../x y
    pytest --rootdir=/etc
    pytest -c/etc/x
    PYTHONPATH=src:/opt/x pytest
    grep root /etc/passwd
    grep -e root /etc/passwd
    grep -f /etc/passwd x
    grep -ie root /etc/passwd
    grep -e -e /etc/passwd
    grep -r -- -x /etc
    rg --files /etc
    echo /etc/*
    echo x > /etc/hosts
    ls > ../listing
    wc -l < /etc/passwd
    cat < /dev/tcp/localhost/80
    for f in /etc/passwd; do cat $f; done
    echo /etc/passwd | xargs cat
    cat $(echo /etc/passwd)
    f=/etc/passwd; cat $f
    bash -c 'cat /etc/passwd'
    ../x/pytest
    rm -rf /var/lib
""")
def test_a_path_outside_the_worktree_asks(command):
    assert_is_a_ceiling(command, "doesn't widen the sandbox")


@pytest.mark.rule("CL-22")
@table(r"""
    sudo ls
    /usr/bin/sudo ls
    env A=1 sudo ls
    git push
    git push --force origin HEAD:main
    git -c user.name=x -C src push
    git -c alias.p=push p
    git merge feature
    git pull
    g\it "pu"sh
    git {push,origin}
    git > /dev/null push
    ls && (git push)
    echo $(git push)
    bash -c "sh -c 'git push'"
    timeout -v 9 git push
    find . -exec git push \;
    find . -exec sh -c 'git push' \;
    ls | xargs -n 1 git push
    for verb in status push; do git $verb; done
    gh pr merge 3
    npm publish
    npm pub
    docker buildx build --output=type=registry .
    docker build -o type=image,push=true .
    gh pr new
    glab mr accept 3
    helm un shop
    pulumi down
    npm run deploy:prod
    make test deploy
    cargo publish
    python -m twine upload dist/x.whl
    uv run twine upload dist/x.whl
    ./gradlew publishToMavenCentral
    docker push app
    docker buildx build --push .
    kubectl apply -f app.yaml
    terraform apply
    npx vercel
    ./scripts/deploy.sh
    bash deploy.sh
    python setup.py sdist upload
    uv run --with twine python -m twine upload x
    flock lock git push
    env -i A=1 git push
""")
def test_sudo_and_shipping_always_ask(command):
    assert_is_a_ceiling(command, "always needs approval")
    assert "always needs approval" in judge(command, automatic=True).reason


@pytest.mark.rule("CL-23")
@table(r"""
    ls "unclosed
    ls )
    $tool status
    $(echo git) push
    gi? push
    git $verb
    git pus?
    sh -c 'ls &> /dev/null touch x'
    git [.p]ush
    {git,push}⏎}
    ls == #⏎touch x
    git pu$!sh
    ls -x2>&1
    echo $((x))
    npm run $script
    echo push | xargs git
    eval "ls"
    cat script | sh
    bash <<'EOF'⏎ls⏎EOF
    bash -c "$script"
    source <(echo ls)
    ls() { touch x; }; ls
    alias ls=rm
    trap 'touch x' EXIT
    cd $place && ls
    cd - && ls
    for d in a b; do cd $d; done
    for f in a; do f=-delete; find . $f; done
    cat <<EOF⏎`touch x`⏎EOF
    cat <<-EOF⏎	$(touch x)⏎	EOF
    cat <<'EOF'⏎EOF '⏎EOF⏎touch x #'
    echo ${x:-`touch x`}
    echo ${x@P}
    echo `ls` `touch x`
    echo $'\x41'
    [[ 'a[$(touch x)]' -eq 1 ]]
    find . -dele\⏎te
    ls⏎\touch x
    ls \ #; touch x
    time { touch x; }
""")
def test_what_cannot_be_read_with_certainty_asks(command):
    assert_is_a_ceiling(command, "can't be read with certainty")


@pytest.mark.rule("RN-068")
@table(r"""
    rm -rf /
    rm -fr /*
    rm -r -f --no-preserve-root //
    rm -rf ~
    rm -rf "$HOME"
    ls && rm -rf /
    sudo rm -rf /
    /bin/rm -rf /tmp/..
    bash -c 'rm -rf /'
    eval 'rm -rf /'
    $unknown; rm -rf /
    echo $(rm -rf /)
    mkfs.ext4 /dev/sda1
    dd if=/dev/zero of=/dev/sda
    :(){ :|:& };:
""")
def test_built_in_denials_beat_every_setting(command):
    for automatic in (False, True):
        outcome = judge(command, automatic=automatic, allow=["Terminal", "Terminal(rm)"])
        assert outcome.decision == DENIED


@pytest.mark.rule("RN-068")
def test_nothing_is_allowed_before_execution_is_activated():
    assert judge("ls", activated=False).decision == ASKS


@pytest.mark.rule("RN-068")
def test_the_projects_own_test_command_is_allowed():
    settings = {"test_command": "cd api && DB=memory ./check.sh --fast"}
    assert judge("cd api && DB=memory ./check.sh --fast -v | tail", **settings).decision == RUNS
    assert judge("./check.sh --other", **settings).decision == ASKS


@pytest.mark.rule("CL-21", "CL-23")
@table("""
    touch 'a b' && ls
    find . -name '*.pyc' -delete
    DB=memory pytest > 'out[1].txt'
    python -c 'print("a; b" > "")'
""")
def test_always_allow_stores_what_lets_the_same_command_run(command):
    entries = [str(entry) for entry in judge(command).missing]
    assert judge(command, allow=entries).decision == RUNS
    assert judge(f"{command}; touch other", allow=entries).decision == ASKS


@pytest.mark.rule("CL-23")
def test_an_entry_for_a_read_verb_does_not_cover_its_writing_forms():
    allow = ["Terminal(find)", "Terminal(find . -name a -delete)"]
    assert judge("find . -delete", allow=allow).decision == ASKS
    assert judge("find . -name a -delete -o -delete", allow=allow).decision == ASKS


@pytest.mark.rule("CL-23")
@pytest.mark.parametrize(
    ("command", "settings", "expected"),
    [
        ("npm test", {}, ASKS),
        ("ls", {}, ASKS),
        ("npm test", {"allow": ["Terminal"]}, ASKS),
        ("npm test | tail", {"allow": ["Network(npm test)"]}, RUNS),
        ("npm ci", {"allow": ["Network(npm ci)"]}, ASKS),
        ("npm ci", {"allow": ["Network(npm ci)", "Terminal(npm ci)"]}, RUNS),
        ("npm test && pytest", {"allow": ["Network(npm test)"]}, ASKS),
        ("pip install -r requirements.txt && pytest | tail", {"automatic": True}, RUNS),
        ("python3 -m venv .venv && .venv/bin/pip install -e .", {"automatic": True}, RUNS),
        ("curl example.com", {"automatic": True}, ASKS),
        ("npm ci && curl example.com", {"automatic": True}, ASKS),
        ("npm ci", {"automatic": True, "deny": ["Network"]}, DENIED),
    ],
)
def test_network_is_a_permission_of_its_own(command, settings, expected):
    assert judge(command, network=True, **settings).decision == expected


@pytest.mark.rule("CL-23", "CL-22")
@pytest.mark.parametrize(
    ("forbidden", "allow"),
    [
        *(("touch x", []), ("find . -delete", [])),
        *(("git push", ["Terminal"]), ("cat /etc/passwd", ["Terminal"])),
    ],
)
def test_nothing_joined_to_or_nested_in_an_allowed_command_gets_a_forbidden_one_approved(
    forbidden, allow
):
    harmless_ran = 0
    for seed in range(500):
        command = hidden(seed, forbidden)
        assert judge(command, allow=allow).decision != RUNS, command
        harmless_ran += judge(hidden(seed, "pwd"), allow=allow).decision == RUNS
    # The same shapes around a harmless command often run, so it isn't the shapes that ask.
    assert harmless_ran > 150


@pytest.mark.rule("CL-23", "RN-075")
@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("echo " + "a" * 1_000_000, "longer than 65,536 bytes"),
        ("echo " + "$(echo " * 1000 + ")" * 1000, "nested more than 20 deep"),
        ("( " * 1000 + "ls" + " )" * 1000, "nested more than 20 deep"),
        ("env " * 1000 + "ls", "nested more than 20 deep"),
        (")" * 60_000, "doesn't parse"),
        ("ls|" * 20_000, "more than 1,000 pipes"),
        ("ls;" * 20_000, "too many words"),
        ("ls " + "{a,b}" * 30, "more than 64 words"),
        ("".join(f"for {v} in 1 2 3 4 5 6; do " for v in "abcdefgh") + "ls" + "; done" * 8, "many"),
        ("cd a; cd b; cd c; cd d; cd e; ls", "changes folder too often"),
    ],
    ids=lambda value: value[:20],
)
def test_a_command_past_a_limit_asks_and_names_the_limit(command, limit):
    outcome = judge(command, allow=["Terminal"])
    assert outcome.decision == ASKS
    assert limit in outcome.reason
