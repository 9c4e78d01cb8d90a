"""A question is an artifact, and is open until an `open_question.answered` event has its key."""

import sqlalchemy as sa
from google.protobuf.json_format import MessageToDict

from crewline.backlog.v1.artifacts_pb2 import OpenQuestion
from crewline_backlog.artifacts import log
from crewline_backlog.artifacts.registry import AFFECTED
from crewline_backlog.backlog import Backlog
from crewline_backlog.keys import QUESTION, number_of
from crewline_backlog.limits import checked_text
from crewline_common.errors import wrong_state
from crewline_common.payloads import payload
from crewline_common.tables import events

ANSWERED = "open_question.answered"


async def all_questions(backlog: Backlog) -> list[OpenQuestion]:
    answers = sa.select(events.c.key, events.c.event).where(
        events.c.project_id == backlog.project_id, events.c.type == ANSWERED
    )
    answered = {key: payload(e, OpenQuestion) for key, e in await backlog.tx.execute(answers)}
    questions = []
    for artifact in await log.read(backlog, ["open_question"]):
        asked = MessageToDict(artifact.payload)
        question = OpenQuestion(
            key=artifact.key,
            question=asked["question"],
            suggestion=asked.get("suggestion") or "",
            affects=[key for name in AFFECTED for key in asked["affects"][name]],
            scope=artifact.scope,
            create_time=artifact.create_time,
        )
        questions.append(answered.get(artifact.key, question))
    return questions


async def answer(backlog: Backlog, key: str, text: str) -> OpenQuestion:
    (key,) = await backlog.resolve(QUESTION, [key])
    text = checked_text(text, "answer")
    question = (await all_questions(backlog))[number_of(key) - 1]
    if question.answer not in ("", text):
        raise wrong_state(f"{key} already has the answer “{question.answer[:500]}”.")
    question.answer = text
    await backlog.emit(ANSWERED, question, scope=question.scope, key=key)
    return question
