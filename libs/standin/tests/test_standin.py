"""The stand-in, as the official OpenAI client meets it."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from crewline_standin import Fault, Reply, Usage, call


@pytest.fixture
def client(model):
    with openai.OpenAI(base_url=model.url, api_key="none", max_retries=0) as client:
        yield client


def opening(agent="dev-api", task="T-3"):
    return [
        {"role": "system", "content": f"You are `{agent}`."},
        {"role": "user", "content": f"Do {task}, which follows T-1."},
    ]


def ask(client, messages, **options):
    return client.chat.completions.create(model="standin", messages=messages, **options)


def said(client, messages):
    return ask(client, messages).choices[0].message.content


def test_the_reply_depends_on_the_request_alone(model, client):
    model.script(["Reading.", call("read_file", path="a")], lambda r: f"It has {r.results[0]}.")
    with client.chat.completions.stream(model="standin", messages=opening()) as stream:
        first = stream.get_final_completion()
    [read] = first.choices[0].message.tool_calls
    assert (read.function.name, read.function.arguments) == ("read_file", '{"path":"a"}')

    result = {"role": "tool", "tool_call_id": read.id, "content": "cats"}
    second = ask(client, [*opening(), first.choices[0].message.to_dict(), result])
    assert second.choices[0].message.content == "It has cats."
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.prompt_tokens > 0
    assert said(client, opening()) == "Reading."
    assert [request.turn for request in model.seen(agent="dev-api", task="T-3")] == [0, 1, 0]


def test_the_most_precise_conversation_wins(model, client):
    model.script("task", agent="dev-*", task="T-3")
    model.script("lead", agent="dev-lead")
    model.script("any dev", agent="dev-*")
    model.script("anyone")
    assert said(client, opening()) == "task"
    assert said(client, opening(task="T-30")) == "any dev"
    assert said(client, opening("dev-lead", "T-1")) == "lead"
    assert said(client, opening("qa")) == "anyone"


def test_an_unmatched_request_is_told_what_was_missing(model, client):
    model.script("Hello.", agent="qa")
    with pytest.raises(openai.BadRequestError, match=r"agent=dev-api, task=T-3.*no conversation"):
        ask(client, opening())
    with pytest.raises(openai.BadRequestError, match="ends after 1 replies"):
        ask(client, [*opening("qa"), {"role": "assistant", "content": "Hello."}])
    assert len(model.unmatched) == 2


@pytest.mark.parametrize(
    ("arguments", "results", "complaint"),
    [("{}", 0, "No result follows"), ("{}", 2, "No call awaits"), ('{"a', 1, "aren't JSON")],
)
def test_a_history_that_providers_refuse_is_refused(model, client, arguments, results, complaint):
    model.script("Fine.", repeat=True)
    made = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "c", "content": ""}
    with pytest.raises(openai.BadRequestError, match=complaint):
        ask(client, [*opening(), {"role": "assistant", "tool_calls": [made]}, *[result] * results])


def test_faults_are_used_up(model, client):
    model.script(Reply("one two three", usage=Usage(10, 20)))
    model.fail(Fault(429, retry_after=2))
    model.fail(Fault())
    model.fail(Fault(after_frames=2))
    with pytest.raises(openai.RateLimitError) as refusal:
        ask(client, opening())
    assert refusal.value.response.headers["retry-after"] == "2"
    with pytest.raises(openai.APIConnectionError):
        ask(client, opening())
    assert [c.choices[0].delta.content for c in ask(client, opening(), stream=True)] == ["", "one "]
    assert ask(client, opening()).usage.total_tokens == 30
    assert [request.completed for request in model.requests] == [False, False, False, True]


def test_a_held_reply_waits_for_its_release(model, client):
    model.script("Late.")
    hold = model.hold(task="T-3")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(said, client, opening())
        held = hold.wait()
        assert said(client, opening(task="T-4")) == "Late."
        assert not held.completed
        hold.release()
        assert reply.result() == "Late."


def test_texts_that_share_words_embed_close_together(client):
    texts = ["reset a password", "reset the password", "export invoices"]
    a, b, c = (row.embedding for row in client.embeddings.create(model="e", input=texts).data)
    assert math.dist(a, b) < math.dist(a, c)


def test_a_recording_is_served_from_the_command_line(tmp_path):
    recording = tmp_path / "recording.yaml"
    recording.write_text(
        "conversations: [{agent: dev-*, replies: [{text: Hi, calls: [{report_done: {n: 1}}]}]}]"
    )
    command = [sys.executable, "-m", "crewline_standin", recording]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = openai.OpenAI(base_url=server.stdout.readline().strip(), api_key="none")
            message = ask(client, opening()).choices[0].message
        finally:
            server.terminate()
    assert (message.content, message.tool_calls[0].function.arguments) == ("Hi", '{"n":1}')
    assert server.returncode == 0


def test_a_mistake_in_a_recording_is_named(model, tmp_path):
    recording = tmp_path / "recording.yaml"
    recording.write_text("conversations: [{replies: [{txt: Hi}]}]")
    with pytest.raises(ValueError, match=r"conversations\.0\.replies\.0\.txt"):
        model.load(recording)
