"""Short keys such as `S-3`. Within a project each series counts from 1, without gaps."""

import re
from dataclasses import dataclass

from crewline_common.errors import not_found


@dataclass(frozen=True)
class Series:
    letter: str
    noun: str
    plural: str

    def key(self, number: int) -> str:
        return f"{self.letter}-{number}"

    def resolve(self, typed: str, count: int) -> str:
        """The key that was meant, among the `count` that exist. `s3` is `S-3`."""
        match = re.fullmatch(rf"{self.letter}-?([0-9]{{1,9}})", typed.strip(), re.IGNORECASE)
        if match and 1 <= int(match[1]) <= count:
            return self.key(int(match[1]))
        raise not_found(f"There is no {self.noun} {typed[:60]!r}. {self._valid(count)}")

    def _valid(self, count: int) -> str:
        if count == 0:
            return f"The project has no {self.plural} yet."
        if count == 1:
            return f"The only {self.noun} is {self.key(1)}."
        return f"The {self.plural} are {self.key(1)} to {self.key(count)}."


RULE = Series("R", "rule", "rules")
QUESTION = Series("Q", "question", "questions")
EPIC = Series("E", "epic", "epics")
STORY = Series("S", "story", "stories")
TASK = Series("T", "task", "tasks")


def number_of(key: str) -> int:
    return int(key.partition("-")[2])
