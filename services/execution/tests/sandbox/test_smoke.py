import pytest

from harness.environments import environment

pytestmark = pytest.mark.rule("CL-38")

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
async def test_a_smoke_test_starts_the_application(sandbox, origin, command, passed, summary):
    commit = origin.commit({"app.py": SERVER})

    report = await sandbox.smoke_test(environment(), commit, command)

    assert report.passed == passed
    assert summary in report.summary
