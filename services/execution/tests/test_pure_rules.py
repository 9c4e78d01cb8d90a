"""The rules that need no service, across more cases than a delivery could afford."""

import itertools
import json

import pytest

from crewline.common.v1.errors_pb2 import ORIGIN_CODE, ORIGIN_INFRA, ORIGIN_POLICY, Reason
from crewline.common.v1.identity_pb2 import ROLE_DEVELOPER, ROLE_VIEWER
from crewline.llm.v1 import chat_pb2 as chat
from crewline.llm.v1.chat_pb2 import Tool
from crewline_common.errors import CrewlineError
from crewline_execution import roster
from crewline_execution.loop import history
from crewline_execution.loop.rescue import rescued_call
from crewline_execution.loop.sizing import Sizing
from crewline_execution.runs.failures import diagnose
from crewline_execution.states.compaction import Compaction, Lessons
from crewline_execution.workflows import caps
from crewline_execution.workflows.planning.acceptance import Facts, Refusal, refusal


def transcript():
    def line(role, pinned=False, **fields):
        return history.Line(chat.Message(role=role, **fields), pinned)

    lines = [line(chat.MESSAGE_ROLE_SYSTEM, True), line(chat.MESSAGE_ROLE_USER, True)]
    for turn, count in enumerate([1, 3, 0, 2, 1, 4]):
        calls = [
            chat.ToolCall(id=f"{turn}.{n}", name="search", arguments="{}") for n in range(count)
        ]
        lines.append(line(chat.MESSAGE_ROLE_ASSISTANT, content="Next.", tool_calls=calls))
        lines += [line(chat.MESSAGE_ROLE_TOOL, tool_call_id=c.id, content="x" * 300) for c in calls]
        if turn == 1:
            lines.append(line(chat.MESSAGE_ROLE_USER, True, content="Mind the tone."))
    return lines


@pytest.mark.rule("CL-32")
def test_at_every_boundary_a_call_keeps_its_one_result_and_pinned_messages_stay():
    lines = transcript()
    cuts = {history.recent_start(lines, room) for room in range(0, 8000, 10)}
    assert len(cuts) >= 7
    for hidden, summarised in itertools.product(cuts, {0, *cuts}):
        compaction = Compaction(hidden_before=hidden, summarised_before=summarised)
        shown = history.view(lines, compaction)
        calls = [call.id for message in shown for call in message.tool_calls]
        assert [message.tool_call_id for message in shown if message.tool_call_id] == calls
        assert [message.content for message in shown].count("Mind the tone.") == 1


CALL = '{"name": "search", "arguments": {"pattern": "x"}}'


@pytest.mark.rule("CL-32")
@pytest.mark.parametrize(
    ("text", "rescued"),
    [
        (CALL, True),
        (f"<tool_call>{CALL}</tool_call>", True),
        (f"Searching.\n```json\n{CALL}\n```\n", True),
        (CALL.replace("arguments", "parameters"), True),
        (f"```json\n{CALL}\n```\nis how you would do it.", False),
        (f"<tool_call>{CALL}</tool_call><tool_call>{CALL}</tool_call>", False),
        (CALL.replace("search", "launch"), False),
        ("[" * 100_000, False),
    ],
    ids=range(8),
)
def test_a_call_in_prose_is_rescued_only_where_there_is_no_doubt(text, rescued):
    assert bool(rescued_call(text, [Tool(name="search")])) is rescued


@pytest.mark.rule("CL-32")
@pytest.mark.parametrize("start", ["Writing it.\n<tool_call>\n", ""])
def test_a_call_written_as_tags_keeps_its_texts_and_reads_its_lists(start):
    schema = {"properties": {"content": {"type": "string"}, "items": {"type": "array"}}}
    tools = [Tool(name="save", parameters=json.dumps(schema))]
    values = "<parameter=content>\n  [1]\n\n</parameter>\n<parameter=items>\n[1]\n</parameter>"
    text = f"{start}<function=save>\n{values}\n</function>\n</tool_call>"

    assert json.loads(rescued_call(text, tools).arguments) == {"content": "  [1]\n", "items": [1]}
    assert not rescued_call(f"{text} is how it looks.", tools)
    assert not rescued_call(text.replace("</parameter>", "", 1) + text, tools)


@pytest.mark.rule("RN-077")
@pytest.mark.parametrize(
    ("error", "origin"),
    [
        (CrewlineError(Reason.REASON_BUDGET_EXHAUSTED, ""), ORIGIN_POLICY),
        (CrewlineError(Reason.REASON_NO_MODEL_BOUND, ""), ORIGIN_INFRA),
        (CrewlineError(Reason.REASON_PROVIDER_AUTH, ""), ORIGIN_INFRA),
        (CrewlineError(Reason.REASON_UNSPECIFIED, ""), ORIGIN_CODE),
        (ConnectionResetError(), ORIGIN_INFRA),
        (KeyError("x"), ORIGIN_CODE),
    ],
)
def test_every_failure_has_one_origin(error, origin):
    assert diagnose(error).origin == origin


@pytest.mark.rule("RN-085")
def test_only_agents_with_a_budget_under_them_get_sixty_steps():
    budgeted = ["dev-api", "dev-api-2", "qa-strategy", "qa-automation", "qa-performance-security"]
    assert {roster.step_limit(agent) for agent in budgeted} == {60}
    assert {roster.step_limit(agent) for agent in ("dev-lead", "infra-workflows", "qa", "x")} == {8}


@pytest.mark.rule("RN-802")
@pytest.mark.parametrize(("tasks", "ceiling"), [([8], 4.5), ([3, 2, 0], 3.5), ([], 0)])
def test_the_ceiling_counts_each_modules_first_task_twice(tasks, ceiling):
    assert caps.dev_ceiling(tasks, 500_000) == ceiling * 1_000_000


@pytest.mark.rule("RN-774")
@pytest.mark.parametrize(("reasons", "cap"), [(False, 1_520_000), (True, 2_420_000)])
def test_a_tasks_cap_pays_for_its_models_reasoning(reasons, cap):
    prices = {"input": 3_000_000, "output": 15_000_000}
    prices |= {"cache_read": 300_000, "cache_write": 3_750_000}
    assert caps.cap_for_model(chat.CheckModelResponse(prices=prices, reasons=reasons)) == cap


@pytest.mark.rule("HO-01", "CL-30")
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"rules": 0, "covered": 0}, Refusal.NO_RULES),
        ({"covered": 2}, Refusal.UNCOVERED_RULES),
        ({"connected": True}, Refusal.REMOTE_REPOSITORY),
        ({"connected": True, "automatic_mode": True}, Refusal.REMOTE_REPOSITORY),
        ({"opener_role": ROLE_VIEWER}, Refusal.OPENER_LOST_ROLE),
        ({"to_agent": "staff"}, Refusal.NOT_AUTOMATIC),
        ({"to_agent": "staff", "automatic_mode": True}, None),
        ({"from_agent": "", "automatic_mode": True}, Refusal.NOT_AUTOMATIC),
    ],
)
def test_each_reason_not_to_accept_a_handoff_has_its_name(change, expected):
    usual = {"from_agent": "po", "to_agent": "architect", "automatic_mode": False}
    usual |= {"opener_role": ROLE_DEVELOPER, "rules": 3, "covered": 3, "connected": False}
    assert refusal(Facts(**usual | change)) == expected


@pytest.mark.rule("CL-131")
@pytest.mark.parametrize("cache_read", [None, 50, 100, 500])
@pytest.mark.parametrize("output_tokens", [400, 1500])
def test_hiding_old_output_saves_money_and_leaves_a_long_task_cacheable(cache_read, output_tokens):
    prices = chat.Prices(input=1000, cache_read=cache_read, cache_write=1250)
    sizing = Sizing(chat.CheckModelResponse(prices=prices), 0, Lessons())
    lines, compaction = [], Compaction()
    sent = fresh = whole = before = 0
    for _ in range(200):
        reply = chat.Message(role=chat.MESSAGE_ROLE_ASSISTANT, content="Go on. " * 40)
        result = chat.Message(role=chat.MESSAGE_ROLE_TOOL, content="abc" * output_tokens)
        lines += history.Line(reply), history.Line(result)
        if hidden := history.cheaper(lines, compaction, sizing.hiding_pays):
            compaction, before = hidden, 0
        size = history.tokens(history.view(lines, compaction))
        sent, fresh, before = sent + size, fresh + size - before, size
        whole += history.tokens([line.message for line in lines])

    assert fresh < 0.05 * sent
    read = cache_read or prices.input
    assert (
        sent * read + fresh * 1250 <= whole * read + len(lines) / 2 * (output_tokens + 100) * 1250
    )
    assert sent < whole or output_tokens < 1000
