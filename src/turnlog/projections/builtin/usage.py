"""`usage`: tokens by model. They were paid for, so a rewind does not change them."""

from typing import Any

import msgspec

from ...log.events import Event
from ...log.header import SessionHeader
from ...log.spending import SPENDING_TYPES, Tokens, calls_of
from ...log.values import FrozenDict
from ..definition import Projection, View, list_earlier_versions
from .tools import bounded_name


class UsageTotals(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """`own` and `by_model` are what this session spent; `inherited` was spent before it was forked."""

    own: Tokens
    inherited: Tokens
    by_model: FrozenDict[str, Tokens]


class _State(msgspec.Struct, frozen=True, array_like=True, gc=False):
    inherited_events: int
    inherited: Tokens = Tokens()
    by_model: FrozenDict[str, Tokens] = FrozenDict()


def _view(state: _State) -> UsageTotals:
    return UsageTotals(sum(state.by_model.values(), Tokens()), state.inherited, state.by_model)


def _inherit(state: _State, header: SessionHeader, inherited_events: int) -> _State:
    """Start a fork from its parent's state, in which all that was spent counts as inherited."""
    return _State(inherited_events, sum(state.by_model.values(), state.inherited))


usage = Projection(
    "usage",
    state=_State,
    version=2,
    init=lambda header, inherited_events: _State(inherited_events),
    inherit=_inherit,
    view=View(UsageTotals, _view),
)
# Version 1 counted only replies, which is all that the release which wrote it logged usage for.
list_earlier_versions(usage, 1)


@usage.on(*SPENDING_TYPES)
def _count(state: _State, event: Event[Any]) -> _State:
    for model, tokens in calls_of(event):
        if event.seq < state.inherited_events:
            state = _State(state.inherited_events, state.inherited + tokens, state.by_model)
        else:
            name = bounded_name(model, state.by_model)
            total = state.by_model[name] + tokens if name in state.by_model else tokens
            state = _State(state.inherited_events, state.inherited, state.by_model | {name: total})
    return state
