"""`stats`: counts and times. Work that was done stays done, so a rewind does not change them."""

from typing import Any

import msgspec
from msgspec.structs import replace

from ...log.events import Event
from ..definition import Projection, View, list_earlier_versions
from .running import Running, finish, start


class Stats(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """`steps` counts finished steps, `turns` the turns that have one, and `started_turns` every turn.

    Times are sums, in milliseconds. `llm_ms` runs from a step's start to its reply, `ttft_ms` from there to the first
    token, over `ttft_steps` steps, and `decode_ms` from the first token to the reply, for `decode_tokens` tokens.
    `failed_ms` is the length of the steps that got no reply.
    """

    turns: int = 0
    steps: int = 0
    llm_ms: int = 0
    tool_ms: int = 0
    ttft_ms: int = 0
    ttft_steps: int = 0
    decode_ms: int = 0
    decode_tokens: int = 0
    failed_ms: int = 0
    started_turns: int = 0


class _State(msgspec.Struct, frozen=True, array_like=True, gc=False):
    totals: Stats = Stats()
    counted_turn: int | None = None
    step_started: int | None = None
    first_token: int | None = None
    running: Running = ()


def _view(state: _State) -> Stats:
    """Return the totals. A list may show an earlier version's state, which counted only the turns that have a step."""
    totals = state.totals
    return totals if totals.started_turns else replace(totals, started_turns=totals.turns)


stats = Projection("stats", state=_State, version=3, initial=_State(), view=View(Stats, _view))
# Version 2 lacks only `started_turns`, and version 1 also `failed_ms`.
list_earlier_versions(stats, 1, 2)


@stats.on("turn/start")
def _turn_start(state: _State, event: Event[Any]) -> _State:
    return replace(state, totals=replace(state.totals, started_turns=state.totals.started_turns + 1))


@stats.on("step/start")
def _step_start(state: _State, event: Event[Any]) -> _State:
    return replace(state, step_started=event.time, first_token=None)


@stats.on("assistant/chunk", first_only=True)
def _first_token(state: _State, event: Event[Any]) -> _State:
    if state.step_started is None or state.first_token is not None:
        return state
    # A call's name is output too, and often comes in a chunk with no arguments yet.
    return replace(state, first_token=event.time) if event.data["delta"] or "name" in event.data else state


@stats.on("assistant/message")
def _reply(state: _State, event: Event[Any]) -> _State:
    started, first, totals = state.step_started, state.first_token, state.totals
    if started is None:
        return state
    totals = replace(totals, llm_ms=totals.llm_ms + max(0, event.time - started))
    if first is not None:
        totals = replace(totals, ttft_ms=totals.ttft_ms + max(0, first - started), ttft_steps=totals.ttft_steps + 1)
        tokens = (event.data.get("usage") or {}).get("outputTokens")
        if tokens is not None:
            elapsed = max(0, event.time - first)
            totals = replace(totals, decode_ms=totals.decode_ms + elapsed, decode_tokens=totals.decode_tokens + tokens)
    return replace(state, totals=totals, step_started=None, first_token=None)


@stats.on("tool/call")
def _call(state: _State, event: Event[Any]) -> _State:
    # A step that runs a tool without a reply, such as an approved call, is not waiting for the model.
    return replace(state, running=start(state.running, event), step_started=None)


@stats.on("tool/result")
def _result(state: _State, event: Event[Any]) -> _State:
    running, name, elapsed = finish(state.running, event)
    if name is None:
        return state
    return replace(state, running=running, totals=replace(state.totals, tool_ms=state.totals.tool_ms + elapsed))


@stats.on("step/end")
def _step_end(state: _State, event: Event[Any]) -> _State:
    turn, totals = event.data["turn"], state.totals
    turns = totals.turns if turn == state.counted_turn else totals.turns + 1
    failed_ms = 0 if state.step_started is None else max(0, event.time - state.step_started)
    totals = replace(totals, steps=totals.steps + 1, turns=turns, failed_ms=totals.failed_ms + failed_ms)
    return _State(totals, turn, None, None, state.running)


@stats.on("turn/end")
def _turn_end(state: _State, event: Event[Any]) -> _State:
    return replace(state, running=()) if state.running else state
