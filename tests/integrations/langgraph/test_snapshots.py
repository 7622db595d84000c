"""A snapshot is equal to its value, and a later edit in place does not reach it."""

from functools import cached_property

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


def test_a_message_that_holds_an_object_is_not_passed_off_as_a_copy():
    assert snapshot([AIMessage("parsed", id="a", additional_kwargs={"parsed": object()})]) is None


def test_many_messages_outside_a_list_leave_room_for_the_other_values():
    value = {str(n): AIMessage("reply", id=str(n)) for n in range(300)} | {"steps": [[1]]}
    assert snapshot(value) == value


def test_a_message_outside_a_list_is_copied_with_the_other_values():
    message, steps = AIMessage("before", id="a"), [1]
    copied = snapshot({"messages": message, "steps": steps})
    message.content = "after"
    steps.append(2)
    assert copied == {"messages": AIMessage("before", id="a"), "steps": [1]}
