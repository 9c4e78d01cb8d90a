"""From the message that stated a rule to the commits that implement it, across the services."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from crewline.backlog.v1.artifacts_pb2 import Rule
from crewline.backlog.v1.stories_pb2 import Story
from crewline.backlog.v1.tasks_pb2 import Task
from crewline.common.v1.errors_pb2 import REASON_NOT_FOUND
from crewline.execution.v1.timeline_pb2 import Entry, ListTimelineRequest, TimelineFilter
from crewline.execution.v1.timeline_pb2_grpc import TimelineServiceStub
from crewline.gates.v1.verdicts_pb2 import GetPipelineRequest
from crewline.gates.v1.verdicts_pb2_grpc import VerdictServiceStub
from crewline.git.v1.code_pb2 import GetCommitRequest
from crewline.git.v1.code_pb2_grpc import CodeServiceStub
from crewline.llm.v1.reports_pb2 import GetDeliverySpendRequest, Spend
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_cli.documents import plain
from crewline_cli.output import one_line
from crewline_cli.planning.snapshot import Snapshot
from crewline_cli.planning.tree import Lines, entry, headline, indented, quoted
from crewline_common.errors import CrewlineError
from crewline_common.spend import cost, total_of

MESSAGE_LINES_SHOWN = 12


@dataclass(frozen=True)
class Work:
    task: Task
    commits: dict[str, str]
    """Each id, with its subject."""
    tests: dict[str, list[str]]
    """By rule, as QA found them."""
    spend: Spend


@dataclass
class Trace:
    backlog: Snapshot
    rules: Sequence[Rule]
    stories: Sequence[Story]
    tasks: Sequence[Task]

    @classmethod
    def of(cls, backlog: Snapshot, key: str) -> "Trace":
        if key.startswith("T"):
            task = backlog.task(key)
            if not task.story_key:
                return cls(backlog, [], [], [task])
            reply = backlog.story(task.story_key)
            return cls(backlog, reply.rules, [reply.story], [task])
        if key.startswith("S"):
            reply = backlog.story(key)
            return cls(backlog, reply.rules, [reply.story], backlog.tasks_by_story[key])
        rule = backlog.rule(key)
        stories = [story for story in backlog.stories if story.key in rule.story_keys]
        tasks = [task for story in stories for task in backlog.tasks_by_story[story.key]]
        return cls(backlog, [rule], stories, tasks)

    @cached_property
    def messages(self) -> dict[str, list[Entry]]:
        """By rule."""
        said = {each: list(self._said_in(each)) for each in {r.session_id for r in self.rules}}
        return {
            rule.key: [each for each in said[rule.session_id] if each.session_number in rule.origin]
            for rule in self.rules
        }

    @cached_property
    def work(self) -> list[Work]:
        spends = self._spends()
        return [
            Work(
                task,
                {commit: self._subject(commit) for commit in task.commits},
                self._tests(task),
                total_of(spends[task.key]),
            )
            for task in self.tasks
        ]

    @property
    def spend(self) -> Spend:
        return total_of(each.spend for each in self.work)

    def _said_in(self, session_id: str) -> Iterator[Entry]:
        request = ListTimelineRequest(
            project_id=self.backlog.project.id,
            filter=TimelineFilter(session_id=session_id, types=["message.sent"]),
        )
        timeline = self.backlog.install.stub(TimelineServiceStub)
        while session_id and (page := timeline.ListTimeline(request).entries):
            yield from page
            request.after_number = page[-1].number

    def _spends(self) -> defaultdict[str, list[Spend]]:
        reports = self.backlog.install.stub(ReportServiceStub)
        spends: defaultdict[str, list[Spend]] = defaultdict(list)
        for delivery_id in {task.delivery_id for task in self.tasks} - {""}:
            request = GetDeliverySpendRequest(
                project_id=self.backlog.project.id, delivery_id=delivery_id
            )
            for line in reports.GetDeliverySpend(request).tasks:
                spends[line.name].append(line.spend)
        return spends

    def _subject(self, commit: str) -> str:
        request = GetCommitRequest(project_id=self.backlog.project.id, ref=commit)
        try:
            message = self.backlog.install.stub(CodeServiceStub).GetCommit(request).commit.message
        except CrewlineError as error:
            if error.reason != REASON_NOT_FOUND:
                raise
            return "(no longer in the repository)"
        return str(message.partition("\n")[0])

    def _tests(self, task: Task) -> dict[str, list[str]]:
        request = GetPipelineRequest(project_id=self.backlog.project.id, task_key=task.key)
        try:
            pipeline = self.backlog.install.stub(VerdictServiceStub).GetPipeline(request).pipeline
        except CrewlineError as error:
            if error.reason != REASON_NOT_FOUND:
                raise
            return {}
        traced = {rule.key for rule in self.rules}
        covered = [each for verdict in pipeline.verdicts for each in verdict.coverage]
        return {each.rule_key: list(each.tests) for each in covered if each.rule_key in traced}


def document(trace: Trace) -> dict[str, object]:
    def message(said: Entry) -> dict[str, object]:
        event = said.event
        number = said.session_number
        return {"number": number, "actor": event.actor, "time": event.time, "text": said.text}

    return {
        "rules": [
            plain(rule) | {"messages": list(map(message, trace.messages[rule.key]))}
            for rule in trace.rules
        ],
        "stories": trace.stories,
        "tasks": [
            plain(each.task) | {"tests": each.tests, "cost_micros": each.spend.cost_micros}
            for each in trace.work
        ],
        "cost_micros": trace.spend.cost_micros,
    }


def lines(trace: Trace) -> Lines:
    for rule in trace.rules:
        yield headline(rule)
        yield from quoted(rule.description)
        for said in trace.messages[rule.key]:
            yield from indented(_message(said))
        yield ""
    for story in trace.stories:
        yield from entry(story)
        for work in trace.work:
            if work.task.story_key == story.key:
                yield from indented(_work(work))
    for work in trace.work:
        if not work.task.story_key:
            yield from _work(work)
    if trace.work:
        yield from ("", f"These tasks cost {cost(trace.spend)}, with their reviews.")


def _message(said: Entry) -> Lines:
    who = one_line(said.event.actor.name or said.event.actor.id)
    day = said.event.time.ToDatetime().date()
    yield f"Stated by {who} on {day}, in message {said.session_number}:"
    text = list(quoted(said.text))
    yield from text[:MESSAGE_LINES_SHOWN]
    if more := text[MESSAGE_LINES_SHOWN:]:
        yield f"  and {len(more)} more lines, which --json has"


def _work(work: Work) -> Lines:
    yield from entry(work.task)
    for commit, subject in work.commits.items():
        earlier = " (an earlier version)" * (commit != work.task.commits[-1])
        yield f"  commit {commit[:10]} {one_line(subject)}{earlier}"
    for rule, tests in work.tests.items():
        yield from (f"  test   {one_line(test)} ({rule})" for test in tests or ["none that ran"])
    if work.spend.calls:
        yield f"  cost   {cost(work.spend)}"
