"""Where setup and installs may connect. Every public address here leads to one loopback proxy."""

import io
import socketserver
import threading
import zipfile

import pytest

from crewline_standin import call
from harness.deliveries import APPROVE, DONE, terminal, write

pytestmark = [pytest.mark.rule("CL-33", "CL-38"), pytest.mark.usefixtures("bound_model")]

# Set aside for documents, so they are public and nobody's.
REGISTRY, ELSEWHERE = "198.51.100.1", "198.51.100.2"
FETCH = "python3 -Sc 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"
SETUP = ("--setup-command", f"{FETCH} $(cat source.txt)")


def wheel(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return buffer.getvalue()


class Internet(socketserver.StreamRequestHandler):
    """The machine's own proxy, and a package index at the far end of every tunnel."""

    def handle(self):
        self.server.reached.append(self.target().rpartition(":")[0])
        self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        name = self.target().strip("/").rpartition("/")[2]
        file = f"{name}-1.0-py3-none-any.whl"
        page = f'<a href="/{file}">{file}</a>'.encode()
        body = wheel(name.partition("-")[0]) if name.endswith(".whl") else page
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + body)

    def target(self):
        first, *_ = iter(self.rfile.readline, b"\r\n")
        return first.split()[1].decode()


@pytest.fixture(scope="module")
def internet():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Internet) as server:
        server.reached = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def cluster(new_module_cluster, internet):
    proxy = f"http://127.0.0.1:{internet.server_address[1]}"
    return new_module_cluster({"https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}).start()


@pytest.fixture
def reached(internet):
    internet.reached.clear()
    return internet.reached


def hosts(job):
    return job.json("project", "show")["settings"]["hosts"]


def test_a_setup_that_an_agent_has_changed_asks_for_a_new_host_and_remembers(job, model, reached):
    job.folder.commit({"source.txt": f"http://{REGISTRY}/a"})
    model.script(
        [write("source.txt", f"http://{REGISTRY}/b"), terminal("true")],
        [write("source.txt", f"http://{ELSEWHERE}/b"), DONE],
        agent="dev-*",
    )
    model.script(APPROVE, agent="qa-*")

    assert job.task("--auto", *SETUP)["status"] == "awaiting_user"

    assert ELSEWHERE in job.item("host")["summary"]
    assert reached == [REGISTRY, REGISTRY]
    job.approve("host")
    assert job.status() == "awaiting_merge"
    assert reached == [REGISTRY, REGISTRY, ELSEWHERE]
    assert hosts(job) == [REGISTRY, ELSEWHERE]


def test_a_host_that_the_user_keeps_out_is_never_reached_or_asked_for_again(job, model, reached):
    job.folder.commit({"source.txt": f"http://{REGISTRY}/a"})
    model.script(
        [write("source.txt", f"http://{ELSEWHERE}/a"), terminal("true"), terminal("true")],
        [write("source.txt", f"http://{REGISTRY}/a"), write(), DONE],
        agent="dev-*",
    )
    model.script(APPROVE, agent="qa-*")
    job.task("--auto", *SETUP)

    job.deny("host")

    assert job.status() == "awaiting_merge"
    assert f"{ELSEWHERE} isn't one of the project's hosts" in model.seen(agent="dev-*")[1].news
    assert (set(reached), hosts(job)) == ({REGISTRY}, [REGISTRY])


def test_keeping_a_host_out_holds_through_the_question_that_follows(job, model):
    job.folder.commit({"package.json": '{"scripts": {"test": "exit 3"}}', "a.test.js": ""})
    tried = call(
        "try_environment",
        setup=[{"command": f"{FETCH} http://{ELSEWHERE}/$(wc -w <README.md)"}],
        suites=[{"command": "sh test.sh"}],
    )
    model.script(tried, call("report_ready"), agent="setup")
    model.script(call("report_blocked", reason="Nothing runs."), agent="dev-*")
    job("prepare", "--auto", "--repo", job.folder.path, code=None)
    job.approve("host")
    assert job.status() == "prepared"
    job("project", "set", "--reset", "host")
    job.folder.commit({"README.md": "Setup has to run again.\n"})
    job.task("--auto", test=None)

    job.deny("host")
    job.approve("baseline")

    assert job.item("task_blocked")


def test_an_automatic_install_reaches_its_package_managers_own_registry_alone(job, model, reached):
    variables = (f"PIP_INDEX_URL=http://{REGISTRY}/simple", "PIP_RETRIES=0")
    for variable in (*variables, f"PIP_TRUSTED_HOST={REGISTRY} {ELSEWHERE}"):
        job("project", "set", "--variable", variable)
    stranger = f"pip install http://{ELSEWHERE}/b-1.0-py3-none-any.whl"
    installs = [terminal(command, network=True) for command in ("pip install a", stranger)]
    model.script(installs, installs[1], [write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    job("policy", "allow", "Network(pip install)")

    assert job.task("--auto")["status"] == "awaiting_user"

    assert stranger in job.item("host")["detail"]
    assert set(reached) == {REGISTRY}
    job.approve("host")
    assert job.status() == "awaiting_merge"
    known, refused, again = model.seen(agent="dev-*")[-1].results
    assert "Successfully installed a-1.0" in known
    assert "Run it again" in refused
    assert "Successfully installed b-1.0" in again


def test_a_command_that_the_user_approves_goes_where_it_says(job, model, reached):
    fetch = terminal(f"{FETCH} http://{ELSEWHERE}/a", network=True)
    model.script([fetch, write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    job.task("--auto")

    job.approve("terminal")

    assert job.status() == "awaiting_merge"
    assert (reached, hosts(job)) == ([ELSEWHERE], [])
