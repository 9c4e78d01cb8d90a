"""Follows a delivery until it ends, or nothing can move without the user."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.inbox_pb2 import InboxItem
from crewline.execution.v1.runs_pb2 import RUN_STATE_WORKING
from crewline.execution.v1.timeline_pb2 import (
    WEIGHT_PROGRESS,
    WEIGHT_STEP,
    Entry,
    TimelineFilter,
)
from crewline.llm.v1.reports_pb2 import GetDeliverySpendResponse
from crewline_cli.delivery.cards import Cards
from crewline_cli.delivery.client import ProjectClient
from crewline_cli.delivery.decisions import Decider, Outcome
from crewline_cli.delivery.feed import Feed
from crewline_cli.delivery.keyboard import forget_typeahead
from crewline_cli.delivery.panel import Panel, agent_table, shown
from crewline_cli.delivery.text import MESSAGE, duration, line, print_entry
from crewline_common.money import exact_dollars
from crewline_common.spend import cost

# How often the panel's clock moves, and at most how often the spend is read.
TICK_SECONDS = 0.5
# With no terminal to redraw, a long command gets a line this often.
TELL_SECONDS = 15
AT_REST = (
    pb.DELIVERY_STATUS_MERGED,
    pb.DELIVERY_STATUS_PREPARED,
    pb.DELIVERY_STATUS_ANSWERED,
    pb.DELIVERY_STATUS_UNCHANGED,
    pb.DELIVERY_STATUS_CANCELLED,
    pb.DELIVERY_STATUS_PAUSED,
)


@dataclass
class Follower:
    cards: Cards
    delivery: pb.Delivery
    decide: Decider | None = None
    """Without one, items are left in the inbox."""
    _put_off: set[str] = field(default_factory=set, init=False)
    _last_message: str = field(default="", init=False)
    _spend: GetDeliverySpendResponse = field(default_factory=GetDeliverySpendResponse, init=False)
    _cap_micros: int = field(default=0, init=False)
    _priced: object = field(default=(0, 0), init=False)
    _priced_at: float = field(default=0, init=False)
    _joined_at: int = field(default=0, init=False)
    """The timeline's last number then. What had been spent at each earlier entry isn't known."""
    _told: float = field(default_factory=time.monotonic, init=False)
    _activities: set[str] = field(default_factory=set, init=False)

    @property
    def client(self) -> ProjectClient:
        return self.cards.client

    def follow(self, after: int) -> Sequence[InboxItem]:
        """Prints the timeline from that number on. Returns the items that still wait."""
        console = self.cards.console
        # In a terminal the panel shows each agent's last step.
        weight = WEIGHT_PROGRESS if console.is_interactive else WEIGHT_STEP
        wanted = TimelineFilter(delivery_id=self.delivery.id, least_weight=weight)
        while True:
            with (
                Feed(self.client, self.delivery.id, wanted, after) as feed,
                shown(console) as panel,
            ):
                self._joined_at = self._joined_at or feed.status.last_number
                item = self._next_to_ask(feed, panel)
                self._print(feed.catch_up())
            if not item:
                return feed.status.inbox if self.decide or not self._working else ()
            self._ask(item)
            after = feed.after

    @property
    def _working(self) -> bool:
        return self.delivery.status == pb.DELIVERY_STATUS_WORKING

    @property
    def _spent(self) -> str:
        """Nothing for a promotion, which calls no model."""
        return "" if self.delivery.kind == pb.DELIVERY_KIND_PROMOTION else cost(self._spend.total)

    def _next_to_ask(self, feed: Feed, panel: Panel) -> InboxItem | None:
        """None once there is nothing to ask, and nothing can move."""
        entries: list[Entry] = []
        while True:
            status = feed.status
            (self.delivery,) = status.deliveries
            new = [item for item in status.inbox if self.decide and item.id not in self._put_off]
            over = self.delivery.status in AT_REST
            stops = over or bool(new) or bool(status.inbox and not self._working)
            self._read_money(status, at_once=stops)
            self._print(entries)
            if stops:
                return None if over or not new else new[0]
            self._show(panel, feed)
            entries = feed.wait(TICK_SECONDS)

    def _read_money(self, status: pb.FollowDeliveriesResponse, at_once: bool) -> None:
        """After a model call. A terminal shows the cap too, which any event may have changed."""
        in_terminal = self.cards.console.is_interactive
        now = sum(run.model_calls for run in status.runs), in_terminal and status.last_number
        if now != self._priced and (at_once or time.monotonic() > self._priced_at + TICK_SECONDS):
            self._priced, self._priced_at = now, time.monotonic()
            self._spend = self.client.spend(self.delivery.id)
            if in_terminal:
                self._cap_micros = self.client.cap(self.delivery.id).limit_micros

    def _show(self, panel: Panel, feed: Feed) -> None:
        console, runs = self.cards.console, feed.status.runs
        if console.is_interactive:
            elapsed = duration(time.time() - self.delivery.create_time.ToSeconds())
            money = self._spent and f"{self._spent} of {exact_dollars(self._cap_micros)}"
            parts = filter(None, (elapsed, money, "Ctrl-C detaches", self.delivery.activity))
            panel.draw(
                " · ".join(parts), feed.drafts, agent_table(runs, self._spend, console.width)
            )
        elif time.monotonic() - self._told > TELL_SECONDS:
            now = {run.activity for run in runs if run.state == RUN_STATE_WORKING}
            now = {*now, self.delivery.activity} - {""}
            for activity in sorted(now - self._activities):
                console.print(line((f"{'…':>13}  {activity}", "dim")))
            self._told, self._activities = time.monotonic(), now

    def _print(self, entries: Sequence[Entry]) -> None:
        console = self.cards.console
        for entry in entries:
            self._told = time.monotonic()
            seconds = entry.event.time.ToSeconds() - self.delivery.create_time.ToSeconds()
            known = entry.number > self._joined_at or not self._spend.total.calls
            spent = "" if console.is_interactive else f" {self._spent * known:>8}"
            print_entry(console, entry, f"{duration(seconds):>5}{spent}")
            if entry.event.type == MESSAGE:
                self._last_message = entry.text

    def _ask(self, item: InboxItem) -> None:
        assert self.decide
        forget_typeahead()
        self.cards.show(item, already_said=self._last_message)
        if self.decide(item) is Outcome.LATER:
            self._put_off.add(item.id)
        self.cards.console.print()
