"""A real container registry on loopback, and small images for it."""

import base64
import gzip
import hashlib
import io
import json
import os
import platform
import re
import ssl
import subprocess
import tarfile
import urllib.request
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from harness.mirror import make_certificate
from harness.waiting import eventually

LOGIN = base64.b64encode(b"ada:sesame").decode()
_HTPASSWD = "ada:$2b$04$N9KLMay4Q2.KfUWX2niAu.nzzqhKyE62LsE7nvVRDQDPeBex7tiUK\n"
_OCI = "application/vnd.oci.image"
_APPLETS = "sh cat cut env grep httpd id ls mkdir readlink rm sleep stat tail touch wc wget"


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def program(text, mode=0o755):
    return {"data": f"#!/bin/sh\n{text}\n".encode(), "mode": mode}


def layer(files):
    """Each is a text, or a tar entry's fields with its `data`."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for path, given in files.items():
            fields = {"data": given.encode()} if isinstance(given, str) else dict(given)
            entry, data = tarfile.TarInfo(path), fields.pop("data", b"")
            for name, value in {"size": len(data), **fields}.items():
                setattr(entry, name, value)
            tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


@cache
def busybox():
    """A root with no C library, bash, git, find or Python."""
    binary = Path(os.environ["CREWLINE_TOOLS_DIR"], "busybox/bin/busybox").read_bytes()
    applets = {f"bin/{name}": link("/bin/busybox") for name in _APPLETS.split()}
    return layer({"bin/busybox": {"data": binary, "mode": 0o755}, **applets})


def glibc():
    """The machine's own, with the few programs more that any distribution has."""
    getconf = "/usr/bin/getconf"
    linked = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", getconf], text=True))
    folder = next(Path(each).parent for each in linked if "libc." in each)
    names = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
    paths = map(Path, (getconf, *linked, *(folder / name for name in names)))
    files = {str(path)[1:]: {"data": path.read_bytes(), "mode": 0o755} for path in paths}
    applets = {f"usr/bin/{name}": link("/bin/busybox") for name in ("chmod", "env", "mktemp")}
    return layer(files | applets)


class Registry:
    def __init__(self, url, log, certificate):
        self.url, self._log, self.certificate = url, log, certificate
        self.port = int(url.rpartition(":")[2])
        self.address = f"127.0.0.1:{self.port}"

    def pulls(self, path=""):
        """The requests that anyone but the test has made for an image."""
        made = re.findall(r'"(\w+ /v2/\S*) HTTP.* "(?!Python)[^"]*"$', self._log.read_text(), re.M)
        return [each for each in made if path in each]

    def push(self, name, *layers, variables=()):
        """As an index with one manifest, like most public images. Gives the index's digest."""
        path, tag = name.split(":")
        machine = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        system = {"architecture": machine, "os": "linux"}
        config = {
            **system,
            "config": {"Env": list(variables)},
            "rootfs": {"type": "layers", "diff_ids": list(map(_digest, layers))},
        }
        manifest = {
            "config": self._blob(path, json.dumps(config).encode(), "config.v1+json"),
            "layers": [
                self._blob(path, gzip.compress(each, 1, mtime=0), "layer.v1.tar+gzip")
                for each in layers
            ],
        }
        listed = self._manifest(path, "", manifest, "manifest") | {"platform": system}
        return self._manifest(path, tag, {"manifests": [listed]}, "index")["digest"]

    def _blob(self, path, data, kind):
        place = self._send("POST", f"{self.url}/v2/{path}/blobs/uploads/").headers["Location"]
        self._send("PUT", f"{place}&digest={_digest(data)}", data)
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}

    def _manifest(self, path, tag, fields, kind):
        kind = f"{_OCI}.{kind}.v1+json"
        data = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        self._send("PUT", f"{self.url}/v2/{path}/manifests/{tag or _digest(data)}", data, kind)
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}

    def _send(self, method, url, data=b"", kind="application/octet-stream"):
        headers = {"Content-Type": kind, "Authorization": f"Basic {LOGIN}"}
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        direct = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        request = urllib.request.Request(url, data, headers, method=method)
        with urllib.request.build_opener(*direct).open(request) as response:
            return response


@contextmanager
def registry(folder, host="", signs_in_at=""):
    """With a `host`, it has a certificate for that name, and wants `LOGIN` or a token."""
    folder.mkdir()
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": "127.0.0.1:0"},
    }
    certificate, key = make_certificate(host or "localhost")
    if host:
        (pem := folder / "tls.pem").write_text(certificate + key)
        (users := folder / "htpasswd").write_text(_HTPASSWD)
        settings["http"]["tls"] = {"certificate": str(pem), "key": str(pem)}
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(users)}}
    if signs_in_at:
        settings["auth"] = {"silly": {"realm": signs_in_at, "service": "tests"}}
    (folder / "config.yml").write_text(json.dumps(settings))
    command, log = ["docker-registry", "serve", folder / "config.yml"], folder / "log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            address = eventually(lambda: re.search(r"listening on ([\d.:]+)", log.read_text()))[1]
            yield Registry(f"http{'s' * bool(host)}://{address}", log, certificate)
        finally:
            server.kill()


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
