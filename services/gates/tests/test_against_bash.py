"""Bash itself is the oracle: whatever it runs, the reader must have seen, word for word."""

import os
import random
import shutil
import subprocess
from fnmatch import fnmatchcase

import pytest

from crewline_gates.shell import read, skim

# No program has these names, and no piece names a path, so bash can only log what it would run.
PIECES = [
    *("aa", "bb", " aa", " bb", " cc ", "-x", "1", "2", "E", "v=", "é") * 3,
    *(" ", " ", " ", " ", "\t", "\n", "\n", ";", "; ", " && ", "||", "|", "&", "!", "! "),
    *("'", '"', "'", '"', "\\", "\\\n", "\\ ", '\\"', "\\\\", "#", " #", "`", "$", "$v", "${v}"),
    *("$(", ")", "(", "$(bb)", '"$(bb)"', "<(", "{", "}", "{ ", "; }", ",", "[ ", " ]", "=", "=="),
    *(">", " > ", "<", "2>&1", ">&", "&>", ">&-", "<<<", "<<E", "<<'E'", "<<-E", "\nE\n", "\nE"),
    *("if ", "; then ", "; fi", "for v in ", "; do ", "; done", "export ", "$((", "))"),
]

# Bash calls the handler for each command, since PATH finds none.
RUNNER = r"""
command_not_found_handle() {
    printf -v line '%s\1' "$number" "$@"
    printf '%s\0' "$line" >> "$log"
}
log=$1 scripts=$2 number=0
set --
while IFS= read -r -d '' -u 9 script; do
    (eval -- "$script"; wait) < /dev/null &> /dev/null
    number=$((number + 1))
done 9< "$scripts"
"""


FORMS = [
    *("ff() { ", "function ff { ", "; }; ff", "case v in ", "v) ", ";; ", "esac", "[[ ", " ]]"),
    *("((", "${v:-", "v=(", '"${v[@]}"', '"$@"', "$'", "eval ", "trap ", " EXIT", "time "),
    *("<<\\E", "\n\tE\n"),
]  # fmt: skip


def readable_scripts(seed, count):
    dice, found = random.Random(seed), {}
    while len(found) < count:
        script = "aa" * dice.randint(0, 1) + "".join(dice.choices(PIECES, k=dice.randint(2, 9)))
        reading = read(script)
        if not reading.unreadable:
            found[script] = reading
    return found


def run_by_bash(scripts, folder):
    """Each command that bash ran, with its script."""
    (folder / "scripts").write_text("".join(f"{script}\0" for script in scripts))
    (folder / "work").mkdir()
    arguments = [shutil.which("bash"), "-c", RUNNER, "bash", folder / "log", folder / "scripts"]
    subprocess.run(arguments, cwd=folder / "work", env={"PATH": os.devnull}, check=True)
    texts, ran = list(scripts), (folder / "log").read_text().split("\0")[:-1]
    assert len(ran) > len(texts) / 4
    for line in ran:
        number, *words = line.split("\1")[:-1]
        yield texts[int(number)], words


def unseen_commands(scripts, folder):
    for script, words in run_by_bash(scripts, folder):
        reading = scripts[script]
        seen = [part.words for part in reading.parts]
        is_exact = not reading.computed and not any(mark in script for mark in "<[")
        if not (tuple(words) in seen if is_exact else words[0] in [each[0] for each in seen]):
            yield script, words, seen


@pytest.mark.rule("CL-23")
def test_bash_runs_no_command_that_the_reader_did_not_see(tmp_path):
    assert list(unseen_commands(readable_scripts(seed=1, count=1000), tmp_path)) == []


def unskimmed_programs(seed, count, folder):
    dice = random.Random(seed)
    scripts = ["".join(dice.choices(PIECES + FORMS, k=dice.randint(2, 12))) for _ in range(count)]
    for script, (program, *_) in run_by_bash(scripts, folder):
        reading = skim(script)
        named = any(words[0] == program for words in reading.commands)
        suspected = any(fnmatchcase(program, pattern) for pattern in reading.unnamed)
        if program in ("aa", "bb", "cc") and not (named or suspected):
            yield script, program


@pytest.mark.rule("CL-23")
def test_whatever_the_form_bash_runs_no_program_that_skimming_did_not_find(tmp_path):
    assert list(unskimmed_programs(seed=1, count=2000, folder=tmp_path)) == []
