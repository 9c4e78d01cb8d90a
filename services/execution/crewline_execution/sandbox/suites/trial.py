"""A run of some of the tests, with some of the files as another commit has them."""

import os
from dataclasses import dataclass

from ..git.checkout import Checkout
from ..jails.jail import Mount
from ..scanning.roles import with_tests_of

_PUT = """
    given=$1 other=$2 number=0; shift 2
    [ ! -s "$given/paths" ] ||
        git restore --source="$other" --pathspec-from-file="$given/paths" --pathspec-file-nul
    for path; do cat "$given/$((number++))" >"$path"; done
"""


@dataclass(frozen=True)
class Trial:
    suites: tuple[int, ...] = ()
    """Their places among the project's. With none, all run."""
    only: tuple[str, ...] = ()
    """The files of tests that matter. A runner that can't choose runs them all."""
    other: str = ""
    paths: tuple[str, ...] = ()
    """These are as `other` has them, or are absent if it hasn't."""
    sections: tuple[str, ...] = ()
    """Files of code that end in their own tests, which are then those of `other`."""
    checks: bool = False
    """The project's checks run, in place of its suites."""

    async def lay_over(self, checkout: Checkout, commit: str) -> None:
        """After setup, so that the dependencies are those of the code."""
        if not (self.paths or self.sections):
            return
        store = checkout.store
        await checkout.fetch(self.other)
        ours, theirs = await store.listing(commit), await store.listing(self.other)
        given = Mount(checkout.root / "trial", "/crewline/trial")
        given.outside.mkdir()
        # Git would refuse a path that neither commit has.
        paths = [path for path in self.paths if path in ours or path in theirs]
        (given.outside / "paths").write_bytes(os.fsencode("\0".join(paths)))
        sections = [path for path in self.sections if path in ours and path in theirs]
        for number, path in enumerate(sections):
            code, tests = await store.read([ours[path], theirs[path]])
            (given.outside / str(number)).write_bytes(with_tests_of(code, tests))
        place = checkout.jail.place(given)
        await checkout.script("mix two commits", _PUT, place, self.other, *sections, mounts=[given])


WHOLE = Trial()
