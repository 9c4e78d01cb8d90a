"""A change that awaits approval, to an application that says what it is sent."""

from harness.deliveries import APPROVE, DONE, write

APP = """\
import http.server, os, socket, socketserver

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with open("/dev/stdout", "a") as log:
            print("asked", self.path, self.headers["Cookie"], file=log)
        self.answer(f"<h1>{open('greeting.txt').read()} {open('built').read()}</h1>".encode())

    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, body):
        only = os.environ.get("ONLY_HOST")
        self.send_response(400 if only and only != self.headers["Host"] else 200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body)

socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SETUP, START = "echo Built. >built", "python3 -S app.py"


def await_a_merge(job, model, *settings):
    model.script(write(content="Pending."), DONE, agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    job.folder.commit({"app.py": APP, "greeting.txt": "Merged."})
    job("project", "set", "--setup-command", SETUP, "--start-command", START, *settings)
    assert job.task("--auto")["status"] == "awaiting_merge", job.said
