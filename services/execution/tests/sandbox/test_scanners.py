import os
import sys

import pytest

from crewline_execution.sandbox import Environment, SandboxError

pytestmark = pytest.mark.rule("CL-25")

ENV = Environment("prj_1")
# In pieces, so that no scanner takes this file for a leak.
AWS = "AKIA" + "Q3EGRZ7XK2M4TB6N"
GITHUB = "ghp_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"
ANTHROPIC = "sk-ant-" + "api03-Zk3q9XvT1mB7cLw2RjY8uHs5NpD4eGa6"
SHELL = "subprocess.run(command, shell=True)"


def blocking(findings):
    return [(each.path, each.line, each.scanner) for each in findings if each.blocking]


async def test_a_planted_key_blocks_however_it_is_hidden(sandbox, origin):
    base = origin.commit({})
    planted = {
        "allowed.py": f'KEY = "{AWS}"  # pragma: allowlist secret\n',
        "comment.yaml": f"# {GITHUB}\nname: a\n",
        "logo.png": b"\x89PNG\0" + b"\xff" * 20 + AWS.encode(),
        "minified.js": f"{'a=1;' * 2000}k='{ANTHROPIC}';{'a=1;' * 2000}",
        "package-lock.json": f'{{"a": "{GITHUB}"}}',
        "settings.py": 'DB_PASSWORD = "' + 'h7Gq2LmX9vRt4Zs"\r\n',
        "tests/.env": f"ANTHROPIC_API_KEY={ANTHROPIC}",
        "wide.txt": AWS.encode("utf-16"),
    }
    commit = origin.commit({**planted, ".gitattributes": "* -diff export-ignore\n"}, base)

    findings = await sandbox.scan(ENV, base, commit)

    assert blocking(findings) == [(path, 1, "detect-secrets") for path in planted]
    assert not any(key in repr(findings) for key in (AWS, GITHUB, ANTHROPIC))


async def test_old_findings_and_ordinary_code_dont_block(sandbox, origin):
    old = f'import subprocess\nKEY = "{AWS}"\n{SHELL}\n' + "x = 1\n" * 20
    base = origin.commit({"old.py": old, "moved.py": f"{old}y = 2\n"})
    ordinary = {
        "old.py": "import os\n" + old.replace(SHELL, f"if os.name:\n    {SHELL}"),
        "moved.py": None,
        "src/moved.py": f"{old}y = 3\n",
        "app.py": 'password = os.environ["PASSWORD"]\napp.run(host="0.0.0.0")\n',
        "tests/test_app.py": 'password = "correct horse"\nassert login(api_key="test-key-12345")\n',
        ".env.example": "SECRET_KEY=change-me-123456\nURL=postgres://user:password@db/app\n",
        "yarn.lock": f'integrity "sha512-{GITHUB[4:] * 2}=="\n',
    }

    assert blocking(await sandbox.scan(ENV, base, origin.commit(ordinary, base))) == []


async def test_unsafe_code_blocks_despite_new_suppressions(sandbox, origin):
    call = "import subprocess\nsubprocess.run(\n    command,\n{})\n"
    base = origin.commit({"call.py": call.format("")})
    files = {
        ".bandit": "[bandit]\nskips: B602\nexclude: *\n",
        "call.py": call.format("    shell=True,\n"),
        "tool": f"#!/usr/bin/env python3\nimport subprocess\n{SHELL}  # nosec\n",
        "broken.py": "def (\n",
    }
    commit = origin.commit(files, base)
    shifted = origin.commit({"tool": files["tool"].replace("\n", "\n\n")}, commit)

    findings = await sandbox.scan(ENV, base, commit)

    assert blocking(findings) == [("call.py", 4, "bandit"), ("tool", 3, "bandit")]
    assert (findings[0].path, findings[0].rule) == ("broken.py", "unread")
    again = await sandbox.scan(ENV, base, shifted)
    assert (again[-1].line, again[-1].fingerprint) == (5, findings[-1].fingerprint)


async def test_before_a_push_a_key_that_only_history_holds_is_found(sandbox, origin):
    base = origin.commit({})
    leaked = origin.commit({"a.py": f'KEY = "{AWS}"\n'}, base)
    cleaned = origin.commit({"a.py": f"import subprocess\n{SHELL}\n"}, leaked)

    findings = await sandbox.scan(ENV, base, cleaned, secrets_only=True)

    assert blocking(findings) == [("a.py", 1, "detect-secrets")]


async def test_a_scanner_that_cant_run_is_an_error_and_not_a_pass(sandbox, origin, monkeypatch):
    base = origin.commit({})
    monkeypatch.setattr(sys, "executable", "/bin/true")

    for path, scanner in (("a.py", "bandit"), ("a.txt", "detect-secrets")):
        with pytest.raises(SandboxError, match=f"Couldn't run {scanner}"):
            await sandbox.scan(ENV, base, origin.commit({path: "something = 'else'\n"}, base))


async def test_semgrep_is_used_if_it_is_installed(tmp_path, new_sandbox, origin, monkeypatch):
    def result(line):
        return f"""{{"check_id": "evaluated-text", "path": "0.js", "start": {{"line": {line}}},
        "end": {{"line": {line}}}, "extra": {{"severity": "ERROR", "message": "Unsafe."}}}}"""

    semgrep = tmp_path / "semgrep"
    semgrep.write_text(f"""#!/bin/sh\necho '{{"results": [{result(1)}, {result(2)}]}}'""")
    semgrep.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    base = origin.commit({"a.js": "eval(a)\n"})
    commit = origin.commit({"a.js": "eval(a)\neval(b)\n"}, base)

    findings = await new_sandbox().scan(ENV, base, commit)

    assert blocking(findings) == [("a.js", 2, "semgrep")]
