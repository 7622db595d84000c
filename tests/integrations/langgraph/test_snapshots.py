"""A snapshot is equal to its value, and a later edit in place does not reach it."""

from functools import cached_property

import pytest
from langchain_core.messages import AIMessage

from turnlog.integrations.langgraph.snapshots import snapshot


class Wordy(AIMessage):
    @cached_property
    def words(self):
        return self.content.split()


def test_a_cached_property_does_not_become_a_field():
    message = Wordy("two words", id="a")
    assert message.words == ["two", "words"]
    (copied,) = snapshot([message])
    assert (type(copied), copied.model_extra, copied.content) == (Wordy, {}, "two words")


@pytest.mark.parametrize("kwargs", [{}, {"parsed": object()}], ids=["plain", "with an object"])
def test_a_message_outside_a_list_is_copied_with_the_other_values(kwargs):
    message, steps = AIMessage("before", id="a", additional_kwargs=kwargs), [1]
    copied = snapshot({"messages": message, "steps": steps})
    message.content = "after"
    steps.append(2)
    assert copied == {"messages": AIMessage("before", id="a", additional_kwargs=kwargs), "steps": [1]}
