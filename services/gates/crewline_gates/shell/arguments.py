"""What a program's arguments mean: which go beyond reading, and which aren't paths."""

import re

from crewline_gates.shell.programs import PRINTERS, Words, names

# The arguments with which a reading program writes, deletes or runs something. A long option may
# be cut short, so these match the shortest form that the program accepts.
_RISKY = {
    "find": r"-(delete|exec|ok|fprint|fls|files0)",
    "sort": r"-[a-zA-Z]*o|--(o|co|fil)",
    "rg": r"--(pre|hostname-bin|search-zip)|-[a-zA-Z]*z",
    "tree": r"-[a-zA-Z]*[oR]",
    "file": r"-[a-zA-Z]*C|--co",
    "printf": r"-v",
    "test": r"-[vR]$",
    "git": r"--(ou|ext|textc|op|filters|show-sig)|-[a-zA-RT-Z]*O",
}
_BRANCH_READS = re.compile(
    r"-[arv]+|--(list|all|remotes|verbose|show-current|no-color|(format|sort)=.*)"
)
_BRANCH_FILTERS = names("--list --contains --merged --no-merged --points-at")

# The options whose value is text, by the command's leading words.
_TEXT_OPTIONS = {
    ("find",): names("-name -iname -path -ipath -regex -printf"),
    ("cut",): names("-d"),
    ("git", "commit"): names("-m"),
    ("git", "log"): names("--grep"),
}
_SEARCHERS = names("grep egrep fgrep rg")
# Plain flags, then patterns given by `-e`. Words end in NUL, which none can hold.
_GIVEN_PATTERNS = re.compile(r"(grep|rg|sed)\0(-[cEFHhilnorRvw]+\0)*(-e\0[^\0]*\0)+")
_MAY_GIVE_PATTERN = re.compile(r"-[^-]*[ef]|--($|reg|fil|exp|so|\w+-f)")


def has_risky_forms(verb: str) -> bool:
    return verb in _RISKY or verb in ("sed", "uniq")


def does_more_than_read(words: Words) -> bool:
    """Whether the arguments take a reading verb beyond reading."""
    verb, *arguments = words
    operands = [word for word in arguments if word == "-" or not word.startswith("-")]
    match verb, arguments:
        case "sed", ["-n", script, *files]:
            prints_lines = re.fullmatch(r"((\d+|\$)(,(\d+|\$))?p;?)+", script)
            return not prints_lines or any(name.startswith("-") for name in files)
        case "uniq", _:
            return len(operands) > 1 or "--" in arguments
        case "git", ["branch", *rest]:
            flags = {word for word in rest if word.startswith("-")} - _BRANCH_FILTERS
            names_a_branch = len(operands) > 1 and _BRANCH_FILTERS.isdisjoint(rest)
            return names_a_branch or not all(map(_BRANCH_READS.fullmatch, flags))
        case "git", ["remote", "-v", *rest]:
            return rest[:1] not in ([], ["show"])
        case "git", ["config", "--get", *rest]:
            return any(word.startswith("-") for word in rest)
    return verb in _RISKY and any(re.match(_RISKY[verb], word) for word in arguments)


def text_arguments(words: Words) -> set[int]:
    """The positions of the arguments that are patterns or messages, and so not paths."""
    if words[0] in PRINTERS:
        return set(range(1, len(words)))
    if words[0] in _SEARCHERS or words[0] in ("sed", "awk"):
        return _patterns(words)
    options = _TEXT_OPTIONS.get(tuple(words[:1])) or _TEXT_OPTIONS.get(tuple(words[:2]))
    if not options or "--" in words:
        return set()
    return {
        at
        for at in range(2, len(words))
        if words[at - 1] in options and words[at - 2] not in options
    }


def _patterns(words: Words) -> set[int]:
    if given := _GIVEN_PATTERNS.match("\0".join([*words, ""])):
        return set(range(1, given[0].count("\0")))
    if any(map(_MAY_GIVE_PATTERN.match, words)):
        return set()
    # Otherwise the pattern is the first operand.
    for at in range(1, len(words)):
        is_count = words[0] in _SEARCHERS and words[at - 1] in ("-A", "-B", "-C", "-m")
        if not words[at].startswith("-") and not is_count:
            return {at}
    return set()
