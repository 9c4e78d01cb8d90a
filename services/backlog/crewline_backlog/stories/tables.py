import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from crewline.backlog.v1.stories_pb2 import Epic, Story
from crewline_backlog.backlog import ItemTable, item_table
from crewline_backlog.duplicates.titles import folded
from crewline_backlog.keys import EPIC, STORY

epics = item_table(
    "epics",
    Epic,
    sa.Column("folded_title", sa.Text, nullable=False),
    sa.UniqueConstraint("project_id", "folded_title"),
)
EPICS = ItemTable[Epic](EPIC, epics, lambda epic: {"folded_title": folded(epic.title)})

stories = item_table(
    "stories",
    Story,
    sa.Column("folded_title", sa.Text, nullable=False),
    sa.Column("status", sa.SmallInteger, nullable=False),
    sa.Column("proposed_ready", sa.Boolean, nullable=False),
    sa.Column("delivery_id", sa.Text, nullable=False),
    sa.Column("rule_keys", ARRAY(sa.Text), nullable=False),
    sa.UniqueConstraint("project_id", "folded_title"),
)
STORIES = ItemTable[Story](
    STORY,
    stories,
    lambda story: {
        "folded_title": folded(story.title),
        "status": story.status,
        "proposed_ready": story.proposed_ready,
        "delivery_id": story.scope.delivery_id,
        "rule_keys": list(story.rule_keys),
    },
)
