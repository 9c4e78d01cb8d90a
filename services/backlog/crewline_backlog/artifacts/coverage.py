"""A rule is covered when a story cites it. Every screen, tool and decision asks here."""

from typing import Any

from crewline.backlog.v1.artifacts_pb2 import Rule
from crewline_backlog.artifacts import log
from crewline_backlog.backlog import Backlog
from crewline_backlog.stories.tables import STORIES


async def rules_with_coverage(backlog: Backlog) -> list[Rule]:
    # Stories first: rules are never removed, so a story can't cite one that the next read lacks.
    stories = await STORIES.find(backlog)
    rules = {}
    for artifact in await log.read(backlog, ["business_rule"]):
        payload: Any = artifact.payload
        rules[artifact.key] = Rule(
            key=artifact.key,
            title=payload["title"],
            description=payload["description"],
            origin=map(int, payload["origin"]),
            session_id=artifact.scope.session_id,
            delivery_id=artifact.scope.delivery_id,
        )
    for story in stories:
        for key in story.rule_keys:
            rules[key].story_keys.append(story.key)
    return list(rules.values())
