"""Bash itself is the oracle: whatever it runs, the reader must have seen, word for word."""

import os
import random
import shutil
import subprocess

import pytest

from crewline_gates.shell import read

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


def readable_scripts(seed, count):
    dice, found = random.Random(seed), {}
    while len(found) < count:
        script = "aa" * dice.randint(0, 1) + "".join(dice.choices(PIECES, k=dice.randint(2, 9)))
        reading = read(script)
        if not reading.unreadable:
            found[script] = reading
    return found


def unseen_commands(scripts, folder):
    (folder / "scripts").write_text("".join(f"{script}\0" for script in scripts))
    (folder / "work").mkdir()
    arguments = [shutil.which("bash"), "-c", RUNNER, "bash", folder / "log", folder / "scripts"]
    subprocess.run(arguments, cwd=folder / "work", env={"PATH": os.devnull}, check=True)
    texts, ran = list(scripts), (folder / "log").read_text().split("\0")[:-1]
    assert len(ran) > len(texts) / 2
    for line in ran:
        number, *words = line.split("\1")[:-1]
        reading = scripts[texts[int(number)]]
        seen = [part.words for part in reading.parts]
        is_exact = not reading.computed and not any(mark in texts[int(number)] for mark in "<[")
        if not (tuple(words) in seen if is_exact else words[0] in [each[0] for each in seen]):
            yield texts[int(number)], words, seen


@pytest.mark.rule("CL-23")
def test_bash_runs_no_command_that_the_reader_did_not_see(tmp_path):
    assert list(unseen_commands(readable_scripts(seed=1, count=1000), tmp_path)) == []
