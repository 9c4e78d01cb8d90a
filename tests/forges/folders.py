"""Repositories as a person has them."""

import os
import subprocess
from pathlib import Path

ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    **dict.fromkeys(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "Tester"),
    **dict.fromkeys(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "tester@example.com"),
}


class Folder:
    def __init__(self, path, env=None):
        self.path = Path(path)
        self.env = env or {}

    @classmethod
    def new(cls, path, files=None, branch="main", env=None):
        folder = cls(path, env)
        folder.path.mkdir(parents=True)
        folder.git("init", "--quiet", "--template=", f"--initial-branch={branch}")
        if files != {}:
            folder.commit(files or {"README.md": "Hello\n"})
        return folder

    def bytes(self, *args, input=None):
        done = subprocess.run(
            ["git", "-C", self.path, *map(str, args)],
            env=os.environ | ENVIRONMENT | self.env,
            input=input,
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def git(self, *args, input=None):
        return self.bytes(*args, input=input).decode().strip()

    def write(self, files):
        """None deletes a file."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files, message="Change files"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        return self.head

    def link(self, path, commit, url):
        """Commits a submodule, and leaves its folder as it is."""
        for key, value in (("path", path), ("url", url)):
            self.git("config", "--file=.gitmodules", f"submodule.{path}.{key}", value)
        (self.path / path).mkdir(parents=True, exist_ok=True)
        self.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        self.git("add", ".gitmodules")
        self.git("commit", "--quiet", "-m", f"Link {path}")
        return self.head

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        """Every file, those of `.git` too, with when it was written."""
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
