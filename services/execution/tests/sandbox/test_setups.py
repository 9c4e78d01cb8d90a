"""Real suites, with dependencies from a company mirror that has its own certificate."""

import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from crewline_execution.sandbox import Commands, Environment

pytestmark = pytest.mark.rule("CL-38")


class Mirror(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"https://localhost:{self.server_port}"
        self.pages, self.requests = {}, []
        self.certificate, key = make_certificate()
        (folder / "mirror.pem").write_text(self.certificate + key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "mirror.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def environment(self, commands):
        variables = {"PIP_INDEX_URL": f"{self.url}/simple", "NPM_CONFIG_REGISTRY": self.url}
        variables |= {"PIP_RETRIES": "0", "PIP_NO_COMPILE": "0", "NPM_CONFIG_FETCH_RETRIES": "0"}
        return Environment(
            "prj_1", commands.setup, commands.test, variables, [self.url], self.certificate
        )

    def add_wheel(self, name, version, files):
        info = f"{name}-{version}.dist-info"
        files = {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            **files,
            f"{info}/RECORD": "",
        }
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
            for path, content in files.items():
                wheel.writestr(path, content)
        path = f"/{name}-{version}-py3-none-any.whl"
        self.pages[path] = buffer.getvalue()
        self.pages[f"/simple/{name}/"] = f'<a href="{path}">{path[1:]}</a>'.encode()

    def add_installed(self, name):
        found = distribution(name)
        wanted = (file for file in found.files if file.suffix != ".pyc" and file.parts[0] != "..")
        self.add_wheel(name, found.version, {str(file): file.read_binary() for file in wanted})

    def add_npm_package(self, name, source):
        manifest = {"name": name, "version": "1.0.0"}
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
            for path, text in {"package.json": json.dumps(manifest), "index.js": source}.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        self.pages[f"/{name}.tgz"] = buffer.getvalue()
        digest = hashlib.sha1(buffer.getvalue()).hexdigest()
        manifest["dist"] = {"tarball": f"{self.url}/{name}.tgz", "shasum": digest}
        self.pages[f"/{name}"] = json.dumps(
            {"name": name, "versions": {"1.0.0": manifest}}
        ).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        page = self.server.pages.get(self.path)
        self.send_response(404 if page is None else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(page or b""))
        self.end_headers()
        self.wfile.write(page or b"")

    def log_message(self, *_):
        pass


def make_certificate():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Company mirror")
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return certificate.public_bytes(pem).decode(), private.decode()


@pytest.fixture
def mirror(tmp_path):
    with Mirror(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.rule("CL-25", "CL-33")
async def test_a_python_suite_runs_with_dependencies_that_no_agent_could_write(
    workshop, origin, mirror
):
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        mirror.add_installed(name)
    mirror.add_wheel("vat", "1.0", {"vat.py": "RATE = 20\n"})
    base = origin.commit(
        {
            "requirements.txt": "vat\n",
            "test_old.py": "import missing\n",
            "test_vat.py": "import vat\ndef test_rate(): assert vat.RATE == 20\n"
            "def test_new_rate(): assert vat.RATE == 21\n",
        }
    )
    env = mirror.environment(await workshop.propose_commands("prj_1", base))
    assert await workshop.check_toolchain(env) == []
    worktree = await workshop.worktree("T-1", env, base, base)
    downloads = len(mirror.requests)

    tampered = await worktree.run(
        "sed -i s/20/21/ .venv/lib/*/site-packages/vat.py; touch a.py; pytest -q -k new test_vat.py"
    )
    checkpoint = await worktree.checkpoint("c")
    report = await workshop.run_tests(env, checkpoint)

    assert "1 passed" in tampered.output
    assert (report.passed, report.no_tests) == (False, False)
    assert report.failed_ids == ("test_old.py", "test_vat.py::test_new_rate")
    assert origin.files(checkpoint) == ["a.py", *origin.files(base)]
    assert len(mirror.requests) == downloads


@pytest.mark.rule("CL-25", "CL-33")
async def test_a_node_suite_runs_and_a_second_task_reuses_its_dependencies(
    workshop, origin, mirror
):
    mirror.add_npm_package("vat", "exports.rate = 20")
    manifest = {"scripts": {"test": "node --test"}, "dependencies": {"vat": "1.0.0"}}
    test = "require('node:test')('rate', () => require('assert').equal(require('vat').rate, 21))"
    base = origin.commit({"package.json": json.dumps(manifest), "vat.test.js": test})
    env = mirror.environment(await workshop.propose_commands("prj_1", base))

    assert (await workshop.run_tests(env, base)).failed_ids == ("rate",)
    worktree = await workshop.worktree("T-2", env, base, base)
    await worktree.edit_file("vat.test.js", "21", "20")
    checkpoint = await worktree.checkpoint("c")

    assert (await workshop.run_tests(env, checkpoint)).passed
    assert mirror.requests == ["/vat", "/vat.tgz"]
    assert origin.files(checkpoint) == origin.files(base)


@pytest.mark.rule("CL-33")
async def test_a_mirror_needs_the_grant_the_listing_and_the_certificate(new_worktree, mirror):
    mirror.pages["/"] = b"served"
    fetch = f"python3 -Sc 'import urllib.request as r; print(r.urlopen(\"{mirror.url}\").read())'"
    trusted = {"ca_certificate": mirror.certificate}

    listed = await new_worktree(mirrors=[mirror.url], **trusted)
    assert (await listed.run(fetch, network=True)).output == "b'served'\n"
    assert "Connection refused" in (await listed.run(fetch)).output
    untrusted = await new_worktree(mirrors=[mirror.url])
    assert "CERTIFICATE_VERIFY_FAILED" in (await untrusted.run(fetch, network=True)).output
    assert mirror.requests == ["/"]


RECORD = "mkdir -p deps; cat requirements.txt >deps/list; echo $RANDOM$RANDOM >~/stamp"


async def test_setup_runs_again_only_when_a_manifest_changes(new_worktree, origin):
    worktree = await new_worktree({"requirements.txt": "one\n"}, setup_command=RECORD)

    async def after(command):
        await worktree.run(command)
        await worktree.checkpoint("c")
        return (await worktree.run("cat deps/list ~/stamp")).output.split()

    first = await after("true")
    assert await after("touch a.py") == first
    second = await after("echo two >requirements.txt")
    assert second[0] == "two"
    assert second[1] != first[1]
    assert await after("echo one >requirements.txt") == first
    assert origin.files(await worktree.checkpoint("c")) == ["a.py", "requirements.txt"]


async def test_projects_dont_share_what_setup_installed(workshop, origin):
    commit = origin.commit({"requirements.txt": ""})
    env = Environment("prj_1", RECORD, "cat ~/stamp")

    ours = await workshop.run_tests(env, commit)
    theirs = await workshop.run_tests(replace(env, project_id="prj_2"), commit)

    assert ours.output != theirs.output


async def test_a_setup_that_builds_the_code_never_serves_an_old_build(workshop, origin):
    env = Environment("prj_1", "mkdir build; cp src/* build", "cat build/a")
    old = origin.commit({"src/a": "old"})

    assert (await workshop.run_tests(env, old)).output == "old"
    assert (await workshop.run_tests(env, origin.commit({"src/a": "new"}, old))).output == "new"


async def test_a_failed_setup_is_told_to_the_model_and_fails_the_tests(workshop, origin):
    env = Environment("prj_1", "cat requirements.txt", "true")
    base = origin.commit({})
    worktree = await workshop.worktree("T-1", env, base, base)

    told = await worktree.run("touch requirements.txt")
    report = await workshop.run_tests(env, base)

    assert told.exit_code == 0
    assert "`cat requirements.txt`, failed" in told.output
    assert (report.passed, report.setup_failed) == (False, True)
    assert "No such file" in report.output
    assert (await workshop.run_tests(env, await worktree.checkpoint("c"))).passed


async def test_a_worktree_whose_setup_failed_gets_it_once_another_run_has(workshop, origin, mirror):
    fetch = f"import urllib.request as r; r.urlretrieve('{mirror.url}/a', 'library')"
    env = mirror.environment(Commands(f'python3 -Sc "{fetch}"', "true"))
    base = origin.commit({})
    worktree = await workshop.worktree("T-1", env, base, base)
    assert "404" in (await worktree.run("true")).output

    mirror.pages["/a"] = b"served"
    await workshop.run_tests(env, base)

    assert (await worktree.run("cat library")).output == "served"


async def test_a_missing_toolchain_is_named(workshop):
    env = Environment("prj_1", "cd web && A=1 no-such-npm install && made-by-setup", "also-made")

    assert await workshop.check_toolchain(env) == ["no-such-npm"]
    assert await workshop.check_toolchain(Environment("p", "", "no-such-go test")) == ["no-such-go"]


SERVER = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.send_error(int(os.environ["STATUS"]))
    def log_message(self, *_): os.write(2, b"A line with no end")
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@pytest.mark.parametrize(
    ("command", "passed", "summary"),
    [
        ("STATUS=404 python3 -S app.py", True, "port 8000, and answers GET / with 404"),
        ("STATUS=500 python3 -S app.py", False, "answers GET / with 500"),
        ("python3 -S missing.py", False, "ended with code 2"),
        ("echo 'usage: app FILE'; exit 2", True, "asks for its arguments"),
        ("echo done", True, "ended with code 0"),
    ],
)
async def test_a_smoke_test_starts_the_application(workshop, origin, command, passed, summary):
    commit = origin.commit({"app.py": SERVER})

    report = await workshop.smoke_test(Environment("prj_1"), commit, command)

    assert report.passed == passed
    assert summary in report.summary
