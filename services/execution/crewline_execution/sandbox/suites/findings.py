"""Runs one of the repository's own checks, and tells its findings apart as tests are."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator

from crewline.gates.v1.environment_pb2 import Command

from ..jails.output import COLOUR, Capture
from ..results import Status, SuiteReport, TestResult
from ..shells.shell import Shell

_OUTPUT_READ_BYTES = 8 * 1024 * 1024
_LINE_CHARACTERS = 500
_POSITION = re.compile(r"[:(]\d+(?:[:,]\d+)*\)?|\bline \d+|\(\d+ > \d+[^)]*\)")
_UNDER_ITS_FILE = re.compile(r"\s+\d+:\d+\s+(.*)")
_UNDER_ITS_MESSAGE = re.compile(r"\s*--> ")


async def run(shell: Shell, check: Command, files: Collection[str]) -> SuiteReport:
    capture = Capture(_OUTPUT_READ_BYTES)
    outcome = await shell.run(
        check.command, shell.env.max_timeout_seconds, folder=check.folder, capture=capture
    )
    workspace = shell.checkout.jail.place(shell.checkout.workspace)
    text = COLOUR.sub("", capture.text(_OUTPUT_READ_BYTES)).replace(f"{workspace}/", "")
    found = tuple(read(text, check.folder, files)) if outcome.exit_code else ()
    return SuiteReport(
        check.command,
        check.folder,
        outcome.exit_code,
        outcome.output,
        found,
        exit_code_only=not found,
        finished=shell.is_open,
    )


def read(output: str, folder: str, files: Collection[str]) -> Iterator[TestResult]:
    """A finding is a line that names a file. Its id leaves out the position, which edits move."""
    seen: Counter[str] = Counter()
    for file, message in _about_files(output, folder, files):
        name = f"{file}: {' '.join(_POSITION.sub('', message).split()).strip(': ')}".rstrip(": ")
        seen[name] += 1
        yield TestResult(f"{name} ({seen[name]})" if seen[name] > 1 else name, Status.FAILED, file)


def _about_files(output: str, folder: str, files: Collection[str]) -> Iterator[tuple[str, str]]:
    heading = before = ""
    for line in (whole[:_LINE_CHARACTERS] for whole in output.splitlines()):
        word, file = _first_file(line, folder, files)
        if heading and (under := _UNDER_ITS_FILE.match(line)):
            yield heading, under[1]
        elif file and _UNDER_ITS_MESSAGE.match(line):
            yield file, before
        elif file and not re.match(r"\s*\d*\s*\|", line):  # That is a quoted line of source.
            heading = file if line.strip() == word else ""
            yield file, re.sub(r"\t\d{4}-.*", "", line.replace(word, "", 1))
        before = line


def _first_file(line: str, folder: str, files: Collection[str]) -> tuple[str, str]:
    for word in re.findall(r"[^\s:()\"'`,]+", line):
        for path in (posixpath.normpath(f"{folder or '.'}/{word}"), word):
            if path in files and ("." in word or "/" in word):
                return word, path
    return "", ""
