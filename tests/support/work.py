"""Handlers and checks for the tests of submitted work."""

import time
from collections.abc import Callable

import turnlog
from turnlog import SessionStore, Submission, Turn

PATIENCE = 60.0


def last_prompt(turn: Turn) -> str:
    """Return the text of the latest prompt in the turn's history."""
    messages = turn.session.derive_messages()
    return next(message.text for message in reversed(messages) if message.role == "user" and message.text)


def echo(turn: Turn) -> None:
    with turn.step() as step:
        step.text_delta("re: ")
        step.text_delta(last_prompt(turn))
        step.reply()


async def aecho(turn: Turn) -> None:
    async with turn.step() as step:
        step.text_delta("re: ")
        step.text_delta(last_prompt(turn))
        step.reply()


def outcome_of(store: SessionStore, submission: Submission) -> turnlog.Outcome:
    """Wait for a submission's outcome."""
    outcome = store.outcome(submission, wait=PATIENCE)
    assert outcome is not None, f"{submission} never finished"
    return outcome


def history_of(store: SessionStore, id: str) -> list[str]:
    """Return the text of each message that has any."""
    return [message.text for message in store.read(id).derive_messages() if message.text]


def status_of(store: SessionStore, id: str) -> str:
    """Return a session's status, having checked that the list's filter agrees with it."""
    (status,) = [row.status for row in store.list(limit=1000) if row.id == id]
    for each in ("idle", "queued", "running", "interrupted", "suspended"):
        assert (id in [row.id for row in store.list(limit=1000, status=each)]) == (each == status), each
    assert store.read(id).status == status
    return status


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
