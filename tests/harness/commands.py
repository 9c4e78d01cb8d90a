"""Judges shell commands as gates does, and makes up ones that hide another."""

import random

import pytest

from crewline.common.v1.identity_pb2 import ROLE_DEVELOPER
from crewline.gates.v1.actions_pb2 import Proposal, Terminal
from crewline_gates.policy.decision import Context, decide
from crewline_gates.policy.permissions import parse_entry

ALLOWED = ["ls -la", "git status", "cat a.py", "pytest -q 2>&1", "cd src", "echo 'a b'"]
JOINS = [
    *(f"{{a}}{glue}{{b}}" for glue in (";", " && ", "||", " | ", "|&", " & ", "\n", " #c\n")),
    *(f"{{b}}{glue}{{a}}" for glue in ("; ", "&&", " || ", "|", "\n")),
    *("{a} $({b})", '{a} "$({b})"', "{a} `{b}`", "{a} <({b})", "{a} > >({b})", "{a} < <({b})"),
    *("x=$({b})", "CI=$({b}) {a}", "{a} > /tmp/$({b})", "{a} <<< $({b})", "{a} ${{x:-$({b})}}"),
    *("({b})", "{{ {b}; }}", "! {b}", "time {b}", "env {b}", "timeout 5 {b}", "nohup {b} &"),
    *("if {a}; then {b}; fi", "if {b}; then {a}; fi", "if {a}; then :; else {b}; fi"),
    *("for i in 1; do {b}; done", "for i in $({b}); do {a}; done", "while {b}; do {a}; done"),
    *("[ -n \"$({b})\" ]", "case x in x) {b};; esac", "f() {{ {b}; }}; f", "echo $(( $({b}) ))"),
    *("cat <<E\n$({b})\nE", "cat <<'E'\nx\nE\n{b}", "cat <<'E' && {b}\nx\nE", "sh -c {quoted}"),
]  # fmt: skip


def hidden(seed, forbidden):
    """The forbidden command, joined to and nested in allowed ones, up to four times."""
    dice, command = random.Random(seed), forbidden
    for _ in range(dice.randint(1, 4)):
        quoted = "'" + command.replace("'", "'\\''") + "'"
        command = dice.choice(JOINS).format(a=dice.choice(ALLOWED), b=command, quoted=quoted)
    return command


def judge(command, *, network=False, allow=(), ask=(), deny=(), **context):
    lists = {"allow": allow, "ask": ask, "deny": deny}
    entries = {name: list(map(parse_entry, texts)) for name, texts in lists.items()}
    context = Context(**{"role": ROLE_DEVELOPER, "activated": True} | entries | context)
    return decide(Proposal(terminal=Terminal(command=command, network=network)), context)


def table(text):
    """One command a line, with ⏎ for a line's end inside one."""
    commands = [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]
    return pytest.mark.parametrize("command", commands)
