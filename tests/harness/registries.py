"""A conda channel and an npm registry on loopback, with packages that a test makes up."""

import hashlib
import io
import json
import re
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


def script(body):
    return f"#!/bin/sh\n{body}\n"


class Registries:
    def __init__(self):
        self.files = {"/conda/noarch/repodata.json": b'{"packages": {}}'}
        self.downloads = []
        self.open = threading.Event()
        """While it is clear, downloads wait."""
        self.open.set()
        self.url = ""

    def conda(self, name, version, files=None, depends=()):
        """By default it holds one program of its name, which prints its version."""
        files = files or {f"bin/{name}": script(f"echo {version}")}
        record = {"name": name, "version": version, "build": "0", "build_number": 0}
        record |= {"depends": list(depends), "subdir": "noarch"}
        info = {"info/index.json": json.dumps(record), "info/files": "\n".join(files)}
        archive, file = _archive({**info, **files}, "bz2"), f"{name}-{version}-0.tar.bz2"
        record |= {"size": len(archive), "sha256": hashlib.sha256(archive).hexdigest()}
        index = json.loads(self.files["/conda/noarch/repodata.json"])
        index["packages"][file] = record
        self.files["/conda/noarch/repodata.json"] = json.dumps(index).encode()
        self.files[f"/conda/noarch/{file}"] = archive

    def npm(self, name, version, program, files=None, **fields):
        manifest = {"name": name, "version": version, "bin": {program: "cli"}, **fields}
        files = {"package.json": json.dumps(manifest), "cli": script(f"echo {version}")} | (
            files or {}
        )
        archive = _archive({f"package/{path}": text for path, text in files.items()}, "gz")
        listing = json.loads(self.files.get(f"/npm/{name}", '{"versions": {}}'))
        dist = {"shasum": hashlib.sha1(archive).hexdigest()}
        listing["versions"][version] = {**manifest, "dist": dist}
        self.files[f"/npm/{name}"] = json.dumps(listing).encode()
        self.files[f"/npm/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"] = archive


@contextmanager
def serving(monkeypatch):
    """Whatever fetches a toolchain in this process asks these, and no other."""
    registries = Registries()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = registries.files.get(re.sub(r"^/t/\w+", "", unquote(self.path)))
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            return content or b""

        def do_GET(self):
            if self.path.endswith((".tar.bz2", ".tgz")):
                registries.downloads.append(self.path.rpartition("/")[2])
                registries.open.wait()
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        registries.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("CREWLINE_CONDA_MIRROR", f"{registries.url}/conda")
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"{registries.url}/npm")
        try:
            yield registries
        finally:
            registries.open.set()
            server.shutdown()


def _archive(files, compression):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()
