"""C and C++ projects, built with CMake, Meson, Autotools or a Makefile."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

from crewline.gates.v1.environment_pb2 import Toolchain

from .ci import Job
from .plan import MAX_PROJECTS, Plan, Project, commands
from .recipes import make_target
from .repository import Repository, in_tests, is_aside, join, parents, relative, within

_SWITCHES_TESTS_ON = re.compile(r"(\w+_)?(unit_?)?test(s|ing)?", re.I)
_OTHER_SWITCH = re.compile(
    r"(^|_)(no|without|disable|skip|fuzz\w*|valgrind|cuda|bench\w*|perf\w*|install|system)_", re.I
)
_DOWNLOADS = re.compile(r"FetchContent_|CPMAddPackage", re.I)
_CTEST_TAKES_A_FOLDER = (3, 20)


def projects(repository: Repository, jobs: Sequence[Job]) -> Iterator[Project]:
    folders = repository.projects(r"CMakeLists\.txt|meson\.build|configure\.ac")
    outermost = [folder for folder in folders if set(parents(folder)).isdisjoint(folders)]
    for folder in outermost[:MAX_PROJECTS]:
        plans = [*_cmake(repository, folder), *_meson(repository, folder)]
        if any(step.call[:2] == ("meson", "test") for job in jobs for step in job.steps):
            plans.sort(key=lambda plan: plan.toolchains[0].name != "meson")
        if plans := [*plans, *_autotools(repository, folder)]:
            yield plans


def make(repository: Repository) -> Iterator[Project]:
    """A name doesn't show that anything is asserted, so these are the last resort."""
    for target in ("test", "check", "tests"):
        if make_target(repository.text("Makefile"), target):
            yield [Plan(_tools("make"), suites=commands("", f"make {target}"))]
            return
    for path in repository.matching(r"((scripts?|bin)/)?(run[-_]?)?tests?\.sh")[:1]:
        yield [Plan([], suites=commands("", f"bash {path}"))]


def _tools(*names: str) -> list[Toolchain]:
    return [Toolchain(name=name) for name in names]


def _build_folder(tool: str, folder: str) -> str:
    """Outside the checkout, so that nothing built is committed."""
    return f"~/{shlex.quote(join(f'build/{tool}', folder))}"


def _texts(repository: Repository, folder: str, name: str) -> str:
    found = repository.matching(rf"(.*/)?({name})")
    texts = (repository.text(path) for path in found if within(path, folder) and not is_aside(path))
    return re.sub(r"(?m)^[ \t]*#.*", "", "\n".join(texts))


def _is_test_switch(name: str) -> bool:
    return bool(_SWITCHES_TESTS_ON.fullmatch(name)) and not _OTHER_SWITCH.search(name)


def _cmake(repository: Repository, folder: str) -> Iterator[Plan]:
    if join(folder, "CMakeLists.txt") not in repository:
        return
    text = _texts(repository, folder, r"CMakeLists\.txt")
    registers = re.search(
        r"\b(enable_testing|add_test|\w+_discover_tests) *\(|\( *CTest\b", text, re.I
    )
    programs = _test_programs(repository, folder)
    if not (registers or programs):
        return
    build = _build_folder("cmake", folder)
    options = re.findall(r"option *\(\s*(\w+)", text, re.I)
    configure = f"cmake -S . -B {build} -G Ninja"
    configure += "".join(f" -D{o}=ON" for o in dict.fromkeys(options) if _is_test_switch(o))
    cmake = Toolchain(name="cmake")
    minimum = r"cmake_minimum_required *\(\s*VERSION\s+(\d)\.(\d{1,3})"
    if least := re.search(minimum, text, re.I):
        major, minor = max(_CTEST_TAKES_A_FOLDER, (int(least[1]), int(least[2])))
        cmake.version = f">={major}.{minor}"
        cmake.source = join(folder, "CMakeLists.txt")
    if any((int(a), int(b)) < (3, 5) for a, b in re.findall(minimum, text, re.I)):
        configure += " -DCMAKE_POLICY_VERSION_MINIMUM=3.5"  # CMake 4 refuses them otherwise.
    test = f"ctest --test-dir {build} --output-on-failure"
    if not registers:
        found = " ".join(f"{build}/{shlex.quote(each)}" for each in programs)
        register = rf"""-printf 'add_test("%f" "%p")\n' >{build}/CTestTestfile.cmake"""
        test = f"find {found} -maxdepth 1 -type f -executable ! -name 'lib*' {register} && {test}"
    yield Plan(
        toolchains=[cmake, *_tools("ninja")],
        setup=commands(folder, configure if _DOWNLOADS.search(text) else ""),
        suites=commands(folder, f"{configure} && cmake --build {build} && {test}"),
    )


def _test_programs(repository: Repository, folder: str) -> list[str]:
    """The folders of tests that build programs, which CTest may not have been told of."""
    lists = (path for path in repository.matching(r".*/CMakeLists\.txt") if within(path, folder))
    found = (path for path in lists if "add_executable" in repository.text(path).lower())
    folders = (relative(posixpath.dirname(path), folder) for path in found)
    return [each for each in folders if "/" not in each and in_tests(f"{each}/")]


def _meson(repository: Repository, folder: str) -> Iterator[Plan]:
    text = _texts(repository, folder, r"meson\.build")
    if join(folder, "meson.build") not in repository or not re.search(r"\btest *\(", text):
        return
    declared = _texts(repository, folder, r"meson_options\.txt|meson\.options")
    build = _build_folder("meson", folder)
    configure = f"meson setup --reconfigure {build}"
    for name, kind in re.findall(r"option *\(\s*'([\w-]+)'[^()]*?type *: *'(\w+)'", declared):
        if _is_test_switch(name.replace("-", "_")) and kind in ("boolean", "feature"):
            configure += f" -D{name}={'true' if kind == 'boolean' else 'enabled'}"
    wraps = any(within(p, folder) for p in repository.matching(r"(.*/)?subprojects/[^/]+\.wrap"))
    yield Plan(
        toolchains=[Toolchain(name="meson", version=">=1.1"), *_tools("ninja")],
        setup=commands(folder, configure if wraps else ""),
        suites=commands(folder, f"{configure} && meson test -C {build} --print-errorlogs"),
    )


def _autotools(repository: Repository, folder: str) -> Iterator[Plan]:
    if re.search(r"^\s*TESTS *\+?=", _texts(repository, folder, r"Makefile\.am"), re.M):
        yield Plan(
            toolchains=_tools("autoconf", "automake", "libtool", "make"),
            suites=commands(folder, "autoreconf -i && ./configure && make check"),
        )
