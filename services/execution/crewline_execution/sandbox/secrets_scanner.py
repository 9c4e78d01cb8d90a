"""A program that gives lines to the detectors of detect-secrets.

That tool's own command skips files by their names, drops comments from some formats and obeys
suppressions, each of which would let a key through. This reads JSON, `[[path, line], ...]`, and
prints `[[index, kind, sure], ...]`. No secret is printed, or tried against its service.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters import heuristic
from detect_secrets.plugins.base import BasePlugin, RegexBasedDetector

_KEYWORD = "Secret Keyword"
_ENTROPY = ("Base64 High Entropy String", "Hex High Entropy String")
_NOT_SECRETS = ("Public IP (ipv4)",)
_WINDOW = 1000
_PLACEHOLDER = re.compile(r"example|change.?me|your.|dummy|fake|placeholder|x{6}|test", re.I)


class ProviderKeys(RegexBasedDetector):
    """Formats that are newer than the tool's own detectors."""

    secret_type = "API Key"
    denylist = (
        re.compile(r"\bsk-(?:ant|or|proj|svcacct)-(?=[\w-]*\d)[\w-]{32,}"),
        re.compile(r"\bgithub_pat_\w{60,}"),
        re.compile(r"\bAIza[\w-]{35}\b"),
    )


def judge(detectors: list[BasePlugin], path: str, line: str) -> Iterator[tuple[str, bool]]:
    """A known format is sure. So is a random-looking value under a name such as `password`."""
    for detector in detectors:
        for found in detector.analyze_line(filename=path, line=line):
            value = found.secret_value or ""
            if found.type == _KEYWORD:
                if _could_be_real(value) and not heuristic.is_indirect_reference(line):
                    yield found.type, _looks_random(value)
            elif found.type in _ENTROPY:
                if _could_be_real(value) and not re.search(r"sha\d|hash|integrity|sum", line, re.I):
                    yield found.type, False
            elif found.type == "Basic Auth Credentials":
                if _could_be_real(value):
                    yield found.type, _looks_random(value)
            else:
                yield found.type, True


def _could_be_real(value: str) -> bool:
    return len(value) >= 6 and not (
        heuristic.is_sequential_string(value)
        or heuristic.is_templated_secret(value)
        or heuristic.is_prefixed_with_dollar_sign(value)
        or heuristic.is_not_alphanumeric_string(value)
    )


def _looks_random(value: str) -> bool:
    mixed = len(value) >= 12 and re.search(r"\d", value) and " " not in value
    return bool(mixed) and (len(value) >= 32 or not _PLACEHOLDER.search(value))


def main() -> None:
    known: Mapping[str, type[BasePlugin]] = get_mapping_from_secret_type_to_class()
    detectors = [kind() for name, kind in known.items() if name not in _NOT_SECRETS]
    detectors.append(ProviderKeys())
    found = {
        (index, kind, sure)
        for index, (path, line) in enumerate(json.load(sys.stdin))
        # Some detectors take time that grows with the square of a line's length.
        for start in range(0, max(len(line) - _WINDOW // 4, 1), _WINDOW * 3 // 4)
        for kind, sure in judge(detectors, path, line[start : start + _WINDOW])
    }
    json.dump(sorted(found), sys.stdout)


if __name__ == "__main__":
    main()
