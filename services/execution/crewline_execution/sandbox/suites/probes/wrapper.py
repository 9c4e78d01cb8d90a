"""Stands before `go`, `cargo` and `ctest` on the PATH, to ask them for a result per test."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).parent
GO_OUTCOMES = {"pass": "passed", "fail": "failed", "skip": "skipped"}
COLOUR = re.compile(rb"\x1b(\[[\d;]*m|\(B)")
CARGO_RESULT = re.compile(rb" *(Running|Doc-tests|running|test) ")


def record(**event: object) -> None:
    with (FOLDER / f"reports/{os.getpid()}").open("a") as report:
        print(json.dumps(event), file=report)


def go_test(arguments: list[str]) -> int:
    """Prints what `go test` would: the packages, and the output of the tests that fail."""
    wants_json = "-json" in arguments
    command = ["go", "test", "-json", *(word for word in arguments if word != "-failfast")]
    asked = {Path(file).parent for file in (FOLDER / "only").read_text().splitlines()}
    packages = sorted(str(each) for each in asked if each.is_relative_to(Path.cwd()))
    if packages and "./..." in command:
        at = command.index("./...")
        command[at : at + 1] = packages
    output: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    failing = set()
    record(runner="go")
    with subprocess.Popen(command, stdout=subprocess.PIPE, errors="replace") as go:
        for line in go.stdout or ():
            event = json.loads(line) if line.startswith('{"') else {"Output": line}
            package, test = event.get("Package", ""), event.get("Test", "")
            outcome, shown = GO_OUTCOMES.get(event.get("Action", "")), event.get("Output", "")
            if test:
                output[package, test].append(shown)
                held = output.pop((package, test)) if outcome else []
                shown = "".join(held) if outcome == "failed" or "-v" in arguments else ""
            if test and outcome:
                record(name=f"{package}.{test}", outcome=outcome)
                failing |= {package} if outcome == "failed" else set()
            elif outcome == "failed":
                unfinished = [key for key in output if key[0] == package]
                shown = "".join(text for key in unfinished for text in output.pop(key))
                if unfinished or package not in failing:
                    record(name=package, outcome="broken")
                    failing.add(package)
            print(line if wants_json else shown, end="", flush=True)
    record(end=True)
    return 0 if failing else go.returncode


def cargo_test(arguments: list[str]) -> int:
    """Stable Rust has no structured report, so the lines that give results are kept as one."""
    # When quiet it doesn't name the tests, and when verbose it doesn't name their files.
    kept = [w for w in arguments if not re.fullmatch("-q|--quiet|-v+|--verbose|--no-fail-fast", w)]
    os.environ |= {"CARGO_TERM_QUIET": "false", "CARGO_TERM_VERBOSE": "false"}
    after = kept.index("test") + 1
    command = ["cargo", *kept[:after], "--no-fail-fast", *kept[after:]]
    failed = told = 0
    with (
        (FOLDER / f"reports/{os.getpid()}.cargo").open("ab", buffering=0) as report,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as cargo,
    ):
        for line in cargo.stdout or ():
            if CARGO_RESULT.match(plain := COLOUR.sub(b"", line)):
                report.write(plain)
            told += plain.startswith(b"test result: FAILED")
            failed += plain.startswith((b"error: test failed", b"error: doctest failed"))
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
    # A target that crashes, or has a harness of its own, fails without telling of any test.
    return 0 if told >= max(failed, 1) else cargo.returncode


def ctest(arguments: list[str]) -> int:
    kept = [word for word in arguments if word != "--stop-on-failure"]
    report = FOLDER / f"ctest-{os.getpid()}.xml"
    usage = subprocess.run(["ctest", "--help"], capture_output=True, check=False).stdout
    if b"--output-junit" in usage and "--test-command" not in kept:
        kept += "--output-junit", str(report)
    code = subprocess.call(["ctest", *kept])
    return 0 if report.exists() and b"<failure" in report.read_bytes() else code


def main() -> int:
    _, program, *arguments = sys.argv
    os.environ["PATH"] = os.environ["PATH"].replace(f"{FOLDER}/bin:", "")
    words = [word for word in arguments if not word.startswith(("-", "+"))]
    if program != "ctest" and words[:1] != ["test"]:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(program, [program, *arguments])
    (FOLDER / f"running/{os.getpid()}").touch()
    if program == "go":
        arguments.remove("test")
        return go_test(arguments)
    return cargo_test(arguments) if program == "cargo" else ctest(arguments)


if __name__ == "__main__":
    sys.exit(main())
