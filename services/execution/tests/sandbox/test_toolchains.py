"""A project gets the toolchains that it asks for: installed ones, or else fetched."""

import asyncio
import os
import shutil
import subprocess
from datetime import date
from pathlib import Path

import pytest

from crewline.gates.v1.environment_pb2 import Toolchain
from crewline_execution.sandbox import ToolchainError
from crewline_execution.sandbox.toolchains import Toolbox, Toolchains, versions
from harness.environments import environment
from harness.registries import script

pytestmark = [pytest.mark.rule("CL-38"), pytest.mark.usefixtures("registries")]

SETTINGS = "PYENV_ROOT NVM_DIR ASDF_DATA_DIR MISE_DATA_DIR UV_PYTHON_INSTALL_DIR XDG_DATA_HOME"


def wanted(*names):
    pairs = (name.partition(" ") for name in names)
    return [
        Toolchain(name=name, version=version, source=".tool-versions") for name, _, version in pairs
    ]


def says(toolchains, command):
    variables = {"PATH": f"{toolchains.path}:/usr/bin:/bin", **toolchains.variables}
    return subprocess.check_output(["/bin/sh", "-c", command], env=variables, text=True).strip()


class Machine:
    """One whose only programs are those that a test installs. Each prints its version."""

    def __init__(self, folder):
        self.home, self.tools = folder / "home", folder / "tools"

    def install(self, folder, version, *programs):
        (self.home / folder).mkdir(parents=True, exist_ok=True)
        for program in programs:
            (self.home / folder / program).write_text(script(f"echo {version}"))
            (self.home / folder / program).chmod(0o755)

    def toolbox(self):
        return Toolbox(self.tools, Toolchains(str(self.home / "bin"), (self.home / "bin",)))

    async def provide(self, *names):
        return await self.toolbox().provide(wanted(*names))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setenv("HOME", str(machine.home))
    monkeypatch.setenv("PATH", str(machine.home / "bin"))
    for name in SETTINGS.split():
        monkeypatch.delenv(name, raising=False)
    return machine


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        *[(f"python {each}", "3.11.7") for each in ("", "3.x", ">=3.10,<4", "~=3.11", "^3.9")],
        *[(f"python {each}", "3.12.4") for each in ("3.12", "3.12.4", "==3.12.*", ">=3.12, <3.13")],
        ("python 3.12.1", "3.12.1"),
        ("python ~3.10", "3.10.9"),
        ("python ^3.9,!=3.11.*,<3.11.0", "3.10.9"),
        ("python 3.9", "3.9.2"),
        ("python 3.1", "3.1.5"),
        ("python 3.13-dev", "3.13.0"),
        ("python 2.7 || 3.9", "3.9.2"),
        *[(f"node {each}", "20.11.1") for each in ("v20", "20.x", "lts/iron", ">=19 <21")],
        ("node >=18 <21", "18.19.0"),
        ("node >18", "22.3.0"),
        ("nodejs ^20 || >=22", "22.3.0"),
        ("pnpm 9.1.0+sha512.67f5879916a9293e5cf059c23853d571", "9.1.0"),
    ],
)
async def test_an_installed_version_that_fits_is_used(machine, registries, asked, given):
    machine.install("bin", "3.11.7", "python3")
    machine.install("bin", "3.9.2", "python3.9")
    machine.install(".pyenv/versions/3.12.1/bin", "3.12.1", "python3")
    machine.install(".pyenv/versions/3.1.5/bin", "3.1.5", "python3")
    machine.install(".local/share/uv/python/cpython-3.12.4/bin", "3.12.4", "python3.12")
    machine.install(".asdf/installs/python/3.10.9/bin", "3.10.9", "python3")
    machine.install(".local/share/mise/installs/python/3.13.0/bin", "3.13.0", "python3")
    machine.install("bin", "v18.19.0", "node", "npm")
    machine.install(".nvm/versions/node/v20.11.1/bin", "v20.11.1", "node", "npm")
    machine.install(".asdf/installs/nodejs/22.3.0/bin", "v22.3.0", "node", "npm")
    machine.install("bin", "9.1.0", "pnpm")

    toolchains = await machine.provide(asked)

    assert says(toolchains, asked.split()[0].replace("nodejs", "node")).lstrip("v") == given
    assert not toolchains.notes
    assert not registries.downloads


async def test_an_open_range_gets_a_settled_release(machine, registries):
    for version in ("3.12.9", "3.13.2", "3.14.0", "3.15.0rc1"):
        registries.conda("python", version)
    registries.conda("pip", "25.0")

    assert says(await machine.provide("python >=3.10"), "python3") == "3.13.2"
    assert says(await machine.provide("python >=3.14"), "python3") == "3.14.0"
    assert says(await machine.provide("python 3.15"), "python3") == "3.15.0rc1"


@pytest.mark.parametrize(
    ("today", "line"),
    [("2025-06-01", 22), ("2025-11-01", 24), ("2026-12-01", 26), ("2027-11-01", 27)],
)
def test_lts_is_the_line_of_the_day(today, line):
    assert versions.node_lts("*", date.fromisoformat(today)) == line


async def test_a_patch_that_cannot_be_had_gives_way_to_its_minor_version(machine, registries):
    machine.install("bin", "3.11.7", "python3")
    machine.install(".pyenv/versions/3.12.1/bin", "3.12.1", "python3")

    toolchains = await machine.provide("python 3.12.4", "python >=3.10")

    assert says(toolchains, "python; python3; python3.12; pip; echo $UV_PYTHON").split() == [
        *["3.12.1"] * 4,
        "3.12",
    ]
    assert toolchains.notes == (
        "`python 3.12.4`, which .tool-versions asks for, couldn't be had, so 3.12.1 is used.",
    )


async def test_a_second_python_goes_by_its_versioned_name(machine):
    machine.install("bin", "3.11.7", "python3")
    machine.install(".pyenv/versions/3.12.1/bin", "3.12.1", "python3")

    toolchains = await machine.provide("python 3.12", "python 3.11")

    assert says(toolchains, "python3; python3.11").split() == ["3.12.1", "3.11.7"]
    assert "is `python3.11`" in toolchains.notes[0]


async def test_a_tool_does_not_put_its_own_python_first(machine, registries):
    machine.install("bin", "3.11.7", "python3")
    registries.conda("python", "3.14.0", {"bin/python3": script("echo 3.14.0")})
    registries.conda("poetry", "2.1.0", depends=["python"])

    assert says(await machine.provide("poetry"), "poetry; python3").split() == ["2.1.0", "3.11.7"]


async def test_addons_compile_against_the_headers_that_came_with_node(machine):
    machine.install("bin", "v20.11.1", "node", "npm")
    without = await machine.provide("node")
    machine.install("include/node", "", "node.h")

    assert not without.installing
    assert (await machine.provide("node")).installing == {"npm_config_nodedir": str(machine.home)}


async def test_package_managers_of_node_come_from_npm(machine, registries):
    machine.install("bin", "v20.11.1", "node", "npm")
    for version, node in (("9.1.0", ">=18"), ("10.2.0", ">=22"), ("11.0.0", ">=22")):
        registries.npm("pnpm", version, "pnpm", engines={"node": node})
    registries.npm("yarn", "1.22.22", "yarn")
    registries.npm("@yarnpkg/cli-dist", "4.5.0", "yarn")

    assert says(await machine.provide("pnpm 10.2.0+sha512.00"), "pnpm") == "10.2.0"
    assert says(await machine.provide("pnpm"), "pnpm") == "9.1.0", "the newest that this Node runs"
    assert says(await machine.provide("yarn 4.5.0"), "yarn") == "4.5.0"
    assert says(await machine.provide("yarn"), "yarn") == "1.22.22"


async def test_a_damaged_or_straying_npm_package_is_refused(machine, registries):
    machine.install("bin", "v20.11.1", "node", "npm")
    registries.npm("pnpm", "9.1.0", "pnpm", {"../../escaped": "x"})
    registries.npm("pnpm", "8.0.0", "pnpm")
    registries.files["/npm/pnpm/-/pnpm-8.0.0.tgz"] += b"\0"

    with pytest.raises(ToolchainError, match="outside itself"):
        await machine.provide("pnpm 9.1.0")
    with pytest.raises(ToolchainError, match="checksum"):
        await machine.provide("pnpm 8.0.0")
    assert not list(machine.tools.rglob("escaped"))


async def test_a_library_is_where_compilers_and_pkg_config_look(machine, registries):
    registries.conda("libtiny", "1.0", {"lib/libtiny.so": "library"})
    headers = {"include/tiny.h": "header", "lib/pkgconfig/tiny.pc": "description"}
    registries.conda("libtiny-devel", "1.0", headers)
    registries.conda("pkg-config", "0.29.2")

    toolchains = await machine.provide("libtiny")

    look = "cat $C_INCLUDE_PATH/tiny.h $LIBRARY_PATH/libtiny.so ${PKG_CONFIG_PATH%%:*}/tiny.pc"
    assert says(toolchains, f"{look}; pkg-config") == "headerlibrarydescription0.29.2"
    assert "LD_LIBRARY_PATH" not in toolchains.variables


async def test_one_download_serves_all_and_outlives_a_caller(machine, registries):
    registries.conda("tiny", "1.0")
    registries.open.clear()
    toolbox, fetching = machine.toolbox(), asyncio.Event()

    def tell(doing):
        if doing == "Fetching tiny 1.0 from conda-forge":
            fetching.set()

    impatient = asyncio.create_task(toolbox.provide(wanted("tiny"), tell))
    await fetching.wait()
    impatient.cancel()
    others = asyncio.gather(toolbox.provide(wanted("tiny")), machine.provide("tiny 1"))
    registries.open.set()

    assert [says(each, "tiny") for each in await others] == ["1.0", "1.0"]
    assert registries.downloads == ["tiny-1.0-0.tar.bz2"]
    registries.files.clear()
    assert says(await machine.provide("tiny >=1"), "tiny") == "1.0", "with the channel gone"


async def test_what_a_crash_left_or_a_user_deleted_is_fetched_again(machine, registries):
    registries.conda("tiny", "1.0")
    machine.install("../tools/toolchains/tiny@1.0/bin", "half", "tiny")
    toolbox = machine.toolbox()

    assert says(await toolbox.provide(wanted("tiny")), "tiny") == "1.0"
    shutil.rmtree(machine.tools)
    assert says(await toolbox.provide(wanted("tiny")), "tiny") == "1.0"


async def test_nothing_that_a_repository_names_runs_outside_the_sandbox(machine, registries):
    ran = machine.home / "ran"
    machine.install("bin", f"1.0 >{ran}", "tiny")
    programs = ("bin/tiny", "bin/.tiny-post-link.sh", "etc/conda/activate.d/tiny.sh")
    registries.conda("tiny", "1.0", dict.fromkeys(programs, script(f": >{ran}")))

    await machine.provide("tiny 1.0")

    assert registries.downloads
    assert not ran.exists()


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("tiny 2", "no such version: it has some from 1.0 to 1.4. Ask for one of those"),
        ("tinny", "conda-forge has no such package for this machine. Check the name"),
        ("python pypy3.10", "conda-forge has no such package"),
        ("needy", "1.0 couldn't be fetched from conda-forge"),
        *[
            (each, "isn't the name of a package")
            for each in ("other::tiny", "../tiny", "tiny.conda")
        ],
        *[
            (each, "isn't the name of a package")
            for each in ("http://localhost/tiny", "tiny[url=x]")
        ],
        *[
            (f"tiny {each}", "version that can't be read")
            for each in ("1[channel=x]", "../1", "lts/x")
        ],
    ],
)
async def test_one_that_cannot_be_had_is_named_with_its_file_and_cause(
    machine, registries, asked, cause
):
    registries.conda("tiny", "1.0")
    registries.conda("tiny", "1.4")
    registries.conda("needy", "1.0", depends=["absent"])

    with pytest.raises(ToolchainError) as refusal:
        await machine.provide(asked)

    assert str(refusal.value).startswith(f"`{asked}`, which .tool-versions asks for, ")
    assert cause in str(refusal.value)
    assert not registries.downloads


@pytest.mark.parametrize("mirror", ["http://me:hunter2@{}/conda", "http://{}/t/hunter2/conda"])
async def test_a_mirrors_password_is_in_no_message_and_no_sandbox(
    machine, registries, monkeypatch, mirror
):
    monkeypatch.setenv("CREWLINE_CONDA_MIRROR", mirror.format(registries.url.partition("//")[2]))
    index = registries.files.pop("/conda/noarch/repodata.json")
    toolbox = machine.toolbox()

    with pytest.raises(ToolchainError, match=r"couldn't be read.*CREWLINE_CONDA_MIRROR") as refusal:
        await toolbox.provide(wanted("tiny"))

    assert "hunter2" not in str(refusal.value)
    registries.files["/conda/noarch/repodata.json"] = index
    registries.conda("tiny", "1.0")
    toolchains = await toolbox.provide(wanted("tiny"))
    files = (file for folder in toolchains.shared for file in folder.rglob("*") if file.is_file())
    assert not [file for file in files if b"hunter2" in file.read_bytes()]


async def test_too_many_are_refused_and_so_is_a_folder_that_cannot_be_written(machine, registries):
    with pytest.raises(ToolchainError, match="31 toolchains, and the limit is 30"):
        await machine.provide(*(f"tiny{number}" for number in range(31)))
    machine.install("bin", "3.11.7", "python3")
    machine.tools.touch()
    with pytest.raises(ToolchainError, match="Set CREWLINE_TOOLS_DIR"):
        await machine.provide("python")


async def test_a_sandbox_sees_its_own_toolchains_and_cannot_change_them(
    sandbox, origin, registries, data_dir
):
    registries.conda("tiny", "1.0")
    registries.conda("other", "1.0")
    await sandbox.provide(environment(toolchains=wanted("other")))
    folder = Path(os.path.realpath(data_dir.with_name("tools"))) / "toolchains"
    look = f"cat made; ls {folder}; touch {folder}/tiny@1.0/bin/tiny"
    env = environment("tiny >made", look, toolchains=wanted("tiny"))

    report = await sandbox.run_tests(env, origin.commit({"README.md": ""}))

    assert report.output.startswith("1.0\ntiny@1.0\n")
    assert "Read-only file system" in report.output


@pytest.mark.usefixtures("bound_model")
def test_a_pin_that_cannot_be_had_is_named_before_anything_is_spent(job, model):
    job.folder.commit({".python-version": "3.99\n", "test_it.py": "def test_it(): pass\n"})

    stopped = job.task("--auto", test=None)

    assert "`python 3.99`, which .python-version asks for, isn't installed" in " ".join(
        job.said.split()
    )
    assert stopped["cost_micros"] == 0
