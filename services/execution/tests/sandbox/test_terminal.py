import pytest

from crewline_execution.sandbox.jails.output import Capture
from harness.environments import environment


async def test_a_command_gives_its_exit_code_and_both_streams_in_order(new_worktree):
    worktree = await new_worktree(variables={"GREETING": "it's $HOME"})

    outcome = await worktree.run('pwd; echo "$GREETING" >&2; printf "\\0\\xff"; exit 3')

    assert outcome.exit_code == 3
    assert outcome.output == "/workspace\nit's $HOME\n␀\N{REPLACEMENT CHARACTER}"


async def test_a_command_may_be_longer_than_a_programs_argument(worktree):
    outcome = await worktree.run(f"wc -c <<'END'\n{'x' * 1_000_000}\nEND")

    assert outcome.output == "1000001\n"


@pytest.mark.rule("RN-074")
async def test_output_of_exactly_the_limit_is_whole(worktree):
    outcome = await worktree.run("printf %32768s")

    assert (outcome.output, outcome.raw_bytes) == (" " * 32768, 32768)


@pytest.mark.rule("RN-074")
async def test_longer_output_keeps_both_ends_and_says_how_to_narrow_it(new_worktree):
    worktree = await new_worktree(output_limit_bytes=100)

    outcome = await worktree.run("echo first; printf %5000000s; echo the failure")

    assert outcome.raw_bytes == 5_000_018
    assert outcome.output.startswith("first\n")
    assert "the failure\n\n[The output is kept in /tmp/" in outcome.output
    assert "5000018 bytes and is cut here to 100. Narrow the command" in outcome.output


@pytest.mark.rule("RN-074")
@pytest.mark.parametrize("character", "aé語😀")
def test_output_is_cut_between_characters(character):
    for limit in range(1, 40):
        capture = Capture(limit)
        for byte in (character * 50).encode():
            capture.feed(bytes([byte]))

        head, _, tail = capture.text(limit).split("\n")

        assert set(head + tail) <= {character}
        assert limit - 6 <= len((head + tail).encode()) <= limit


async def test_after_a_restart_the_agent_is_told_that_its_server_is_gone(
    sandbox, new_sandbox, origin
):
    base = origin.commit({})
    await (await sandbox.worktree("T", environment(), base, base)).start("sleep 600")
    await sandbox.close()

    worktree = await new_sandbox().worktree("T", environment(), base, base)

    assert "left running has been stopped" in (await worktree.run("true")).output
    assert (await worktree.run("true")).output == ""
