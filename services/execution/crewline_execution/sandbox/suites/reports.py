"""Reads structured reports: the probes' own, JUnit XML and Meson's log."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from ..results import Counts, Status, TestResult


@dataclass
class Run:
    """One call of one runner. Files are as the runner saw them."""

    runner: str
    tests: list[TestResult] = field(default_factory=list)
    unnamed: Counts = field(default_factory=Counts)
    finished: bool = True


def read(name: str, text: str) -> list[Run]:
    if name.endswith(".xml"):
        return list(_junit("ctest" if "/ctest-" in name else "junit", text))
    return [_meson(text)] if name.endswith(".json") else _probed(text)


def _objects(text: str) -> Iterator[dict[str, Any]]:
    for line in text.split("\n"):
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(line), dict):
                yield found


def _probed(text: str) -> list[Run]:
    runs: list[Run] = []
    for event in _objects(text):
        if "runner" in event:
            runs.append(Run(str(event["runner"]), finished=False))
        elif runs and "end" in event:
            runs[-1].finished = True
        elif runs and event.get("outcome") in list(Status):
            name, file = (str(event.get(key) or "") for key in ("name", "file"))
            if event.get("in_code"):
                name, file = f"{file}::{name}", ""
            runs[-1].tests.append(TestResult(name, Status(event["outcome"]), file))
    return runs


def _junit(runner: str, text: str) -> Iterator[Run]:
    try:
        # With no document type there are no entities to expand.
        cases = ElementTree.fromstring("" if "<!ENTITY" in text else text).iter("testcase")
    except ElementTree.ParseError:
        if runner == "ctest":  # Its wrapper has ended with 0, if the report holds a failure.
            yield Run(runner, finished=False)
        return
    run = Run(runner)
    for case in cases:
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            status = Status.FAILED
        elif skipped is not None and skipped.get("message", "").startswith("Unable to find"):
            status = Status.BROKEN  # CTest fails for a program that wasn't built.
        elif skipped is not None or case.get("status") == "disabled":
            status = Status.SKIPPED
        else:
            status = Status.PASSED
        names = dict.fromkeys(filter(None, (case.get("classname"), case.get("name"))))
        run.tests.append(TestResult(".".join(names), status))
    yield run


def _meson(text: str) -> Run:
    known = {"OK": Status.PASSED} | dict.fromkeys(("SKIP", "EXPECTEDFAIL"), Status.SKIPPED)
    tests = [
        TestResult(str(test.get("name")), known.get(str(test.get("result")), Status.FAILED))
        for test in _objects(text)
    ]
    return Run("meson", tests)
