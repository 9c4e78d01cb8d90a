"""An inbox item with all that its decision needs."""

from dataclasses import dataclass

from rich.console import Console

from crewline.common.v1.errors_pb2 import REASON_NOT_FOUND
from crewline.execution.v1.inbox_pb2 import InboxItem
from crewline.gates.v1.actions_pb2 import (
    Acceptance,
    Action,
    ExecutionPlan,
    GitMerge,
    McpCall,
    Terminal,
)
from crewline.gates.v1.verdicts_pb2 import (
    GetPipelineRequest,
    Pipeline,
)
from crewline.gates.v1.verdicts_pb2_grpc import VerdictServiceStub
from crewline.git.v1.code_pb2 import GetDiffResponse
from crewline.git.v1.pull_requests_pb2 import GetPullRequestRequest, PullRequest
from crewline.git.v1.pull_requests_pb2_grpc import PullRequestServiceStub
from crewline_cli.delivery.client import ProjectClient, patiently
from crewline_cli.delivery.diffs import changed_lines, get_diff, print_stat
from crewline_cli.delivery.text import line, quote
from crewline_cli.documents import plain
from crewline_cli.patches import print_diff
from crewline_common import wording
from crewline_common.acceptance import status_of
from crewline_common.agents import readable_arguments
from crewline_common.checks import checks_line, checks_warnings
from crewline_common.errors import CrewlineError
from crewline_common.money import dollars, exact_dollars
from crewline_common.visible import exactly
from crewline_common.wording import counted

MERGE = "git_merge"
SHORT_DIFF_LINES = 300
# Their summaries are the start of what the card holds in full.
_HEADINGS = {"message": " waits for your reply", "terminal": " wants to run a command"}
_TONES = {Acceptance.STATUS_SEEN_WORKING: "green", Acceptance.STATUS_FAILS: "bold red"}


def merge_diff(client: ProjectClient, merge: GitMerge) -> GetDiffResponse:
    return get_diff(client, merge.target_commit, merge.result_commit or merge.source_commit)


def merge_pull_request(client: ProjectClient, merge: GitMerge) -> PullRequest:
    request = GetPullRequestRequest(
        project_id=client.project.id, pull_request_id=merge.pull_request_id
    )
    try:
        stub = client.install.stub(PullRequestServiceStub)
        return patiently(stub.GetPullRequest, request).pull_request
    except CrewlineError as error:
        return PullRequest(unreadable=f"Its checks on a forge can't be read. {error.message}")


def merge_pipelines(client: ProjectClient, merge: GitMerge) -> list[Pipeline]:
    pipelines = []
    for pull_request in dict.fromkeys([*merge.included_pull_request_ids, merge.pull_request_id]):
        request = GetPipelineRequest(project_id=client.project.id, pull_request_id=pull_request)
        try:
            found = patiently(client.install.stub(VerdictServiceStub).GetPipeline, request)
        except CrewlineError as error:
            # The pull request of a delivery's branch passes no gate itself: its parts did.
            if error.reason != REASON_NOT_FOUND:
                raise
        else:
            pipelines.append(found.pipeline)
    return pipelines


@dataclass(frozen=True)
class Cards:
    client: ProjectClient
    console: Console
    most_diff_lines: float = SHORT_DIFF_LINES
    """A longer diff is shown as a list of its files."""

    def show(self, item: InboxItem, already_said: str = "") -> None:
        """`already_said` is what the user has just read, which needn't be printed again."""
        about = [item.id, item.type, item.scope.agent, item.scope.task_key]
        about += [wording.cause(item.origin)] if item.type != "budget" else []
        self.console.print()
        heading = (
            item.scope.agent + _HEADINGS[item.type] if item.type in _HEADINGS else item.summary
        )
        self.console.print(line(("● ", "magenta"), (heading, "bold")))
        self.console.print(line(("  " + " · ".join(filter(None, about)), "dim")))
        if item.HasField("action"):
            self._action(item.action)
        elif item.detail.strip() != already_said.strip() and item.detail not in heading:
            quote(self.console, item.detail)

    def show_commands(self, item: InboxItem) -> None:
        value = "USD" if item.asks_amount else "TEXT"
        always = ", ".join(item.action.always_entries)
        # A key such as Q-1 is one project's, and an id such as act_k3v7q2xw5a4m the install's.
        which = item.id if "_" in item.id else f"{item.id} {self.client.flag}"
        offers = {
            f"approve {which}": item.approve_label,
            f"approve {which} --always": always and f"And from now on: {always}",
            f"deny {which} --reason TEXT": item.deny_label,
            f"answer {which} {value}": item.answer_label,
        }
        offers = {command: label for command, label in offers.items() if label}
        width = max(map(len, offers), default=0)
        for command, label in offers.items():
            self.console.print(line((f"  crewline {command:<{width}}  ", "cyan"), label))

    def _action(self, action: Action) -> None:
        kind = action.proposal.WhichOneof("type")
        proposal = getattr(action.proposal, kind) if kind else None
        match proposal:
            case Terminal():
                self._terminal(proposal)
                self._fact("Why it asks", action.reason)
            case McpCall():
                quote(self.console, exactly(readable_arguments(proposal.arguments)), "bold")
                self._fact("Runs", "outside the sandbox, with the server's credentials.")
                self._fact("Why it asks", action.reason)
            case ExecutionPlan():
                self._plan(proposal)
            case GitMerge():
                self._merge(proposal, action.id)
            case _:
                for name, value in (plain(proposal) or {}).items():
                    self._fact(name.replace("_", " ").capitalize(), str(value))
                self._fact("Why it asks", action.reason)

    def _fact(self, label: str, value: str, style: str = "") -> None:
        if "\n" in value:
            self.console.print(line((f"  {label}:", "dim")))
            quote(self.console, value, style)
        elif value:
            self.console.print(line((f"  {label}: ", "dim"), (value, style)))

    def _terminal(self, terminal: Terminal) -> None:
        quote(self.console, exactly(terminal.command), "bold")
        if terminal.unsandboxed:
            self._fact("Runs", "on this machine, with NO sandbox", "bold red")
        else:
            network = "with network" if terminal.network else "with no network"
            self._fact("Runs", f"in the sandbox, {network}. Approval doesn't widen the sandbox.")

    def _plan(self, plan: ExecutionPlan) -> None:
        if plan.summary:
            quote(self.console, plan.summary)
        for story in plan.stories:
            self.console.print(line((f"  {story.key} ", "dim"), (story.title, "bold")))
            for each in story.done_when:
                self.console.print(line(("    Done when: ", "dim"), each))
        for module in plan.modules:
            size = f"{counted(module.tasks, 'task')}, {counted(module.agents, 'agent')}"
            self._fact(f"Module {module.name}", f"{size}. {module.reason}".strip())
        self._fact("Setup command", exactly(plan.setup_command))
        self._fact("Test command", exactly(plan.test_command))
        self._fact("Start command", exactly(plan.start_command))
        self._fact("Cap per task", exact_dollars(plan.task_cap_micros))
        if plan.likely_cost_micros:
            basis = wording.estimate_basis(plan.likely_cost_tasks)
            self._fact("Likely cost", f"{dollars(plan.likely_cost_micros)}. {basis}.", "bold")
        self._fact("Dev work costs at most", dollars(plan.dev_ceiling_micros), "bold")
        self._fact("QA costs at most", dollars(plan.qa_ceiling_micros), "bold")
        self._fact("Budget left, which holds regardless", dollars(plan.budget_left_micros))

    def _diff(self, diff: GetDiffResponse, item_id: str) -> None:
        whole = changed_lines(diff) <= self.most_diff_lines
        if whole:
            print_diff(diff)
        print_stat(self.console, diff)
        if not whole:
            self.console.print(line((f"  `crewline inbox {item_id}` shows every line.", "dim")))

    def _merge(self, merge: GitMerge, item_id: str) -> None:
        self._fact("Tests", merge.tests)
        for each in merge.evidence:
            self._fact(each.label, each.text)
        self._acceptance(merge.acceptance)
        pull = merge_pull_request(self.client, merge)
        self._fact("Checks on the forge", checks_line(pull))
        for warning in (warnings := [*merge.warnings, *checks_warnings(pull)]):
            first, _, rest = warning.partition("\n")
            self._fact("Warning", first, "bold yellow")
            if rest:
                quote(self.console, rest, "yellow")
        self._fact(
            "Merges",
            f"{merge.source_commit[:10]} into {merge.target_branch} at {merge.target_commit[:10]}",
        )
        for pipeline in merge_pipelines(self.client, merge):
            self._verdicts(pipeline)
        try:
            self._diff(merge_diff(self.client, merge), item_id)
        except CrewlineError as error:
            self._fact("The diff couldn't be read", error.message, "bold red")
        if warnings:
            # A diff can push them off the screen.
            reminder = f"  This card has {counted(len(warnings), 'warning')}, at its top."
            self.console.print(line((reminder, "bold yellow")))

    def _acceptance(self, tried: Acceptance) -> None:
        for check in tried.checks:
            self.console.print(
                line(
                    f"    {check.subject} {check.title}".rstrip() + ": ",
                    (f"{status_of(check)}. ", _TONES.get(check.status, "yellow")),
                    check.note,
                )
            )
            if check.quote:
                self.console.print(line((f"      {check.call} → {check.quote}", "dim")))
        for failure in tried.sent_back:
            self._fact("Sent back earlier", failure)
        if shots := [f"{each.page} at {each.width} px" for each in tried.screenshots]:
            saving = f"`crewline log {tried.run_id} --images DIR {self.client.flag}` saves them."
            self._fact("Screenshots", f"{', '.join(dict.fromkeys(shots))}. {saving}")

    def _verdicts(self, pipeline: Pipeline) -> None:
        for verdict in pipeline.verdicts:
            gate = wording.gate_label(pipeline, verdict)
            ruling, passed = wording.ruling(verdict), wording.gate_approved(verdict)
            several = "\n" in verdict.summary
            self.console.print(
                line(
                    (f"  {pipeline.task_key or pipeline.commit[:7]} {gate}: ", "dim"),
                    (f"{ruling}. ", "green" if passed else "yellow"),
                    "" if several else verdict.summary,
                )
            )
            if several:
                quote(self.console, verdict.summary)
            for finding in verdict.findings:
                place = f"{finding.path}:{finding.line}" if finding.line else finding.path
                label = "blocking" if finding.blocking else "suggestion"
                self._fact(f"  {label} {place}".rstrip(), finding.message)
