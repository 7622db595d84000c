"""A process is killed inside a tool, and another carries the thread on."""

import time

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage

import turnlog
from tests.support.children import Child
from tests.support.langgraph_agent import AGENTS, THREAD, agent, prompt, said, shown
from turnlog.integrations.langgraph import TurnlogSaver

FOUND = "found: " + "argument 0 of killed"[::-1]


def kill_inside_a_tool(url, kind, wait_for=""):
    def run():
        AGENTS[kind](TurnlogSaver(turnlog.open(url))).invoke(prompt("lookup hang", "killed"), THREAD, durability="sync")

    with Child(run) as child:
        assert child.hear() == "hanging"
        with turnlog.open(url) as store:
            deadline = time.monotonic() + 30
            while wait_for and wait_for not in shown(store):
                assert time.monotonic() < deadline
                time.sleep(0.01)
        child.kill()


def cured(graph, saver):
    messages = [*saver.missing_results(THREAD), HumanMessage("next", id="next")]
    return graph.invoke({"messages": messages}, THREAD)["messages"]


def test_a_finished_call_keeps_its_result_and_the_other_has_an_unknown_outcome(url):
    kill_inside_a_tool(url, "prebuilt", wait_for=FOUND)
    with turnlog.open(url) as store:
        assert [call.name for call in store.read("t").pending_calls] == ["hang"]
        saver = TurnlogSaver(store, wait=0)
        graph = AGENTS["prebuilt"](saver)
        _, _, finished, unknown, _, reply = cured(graph, saver)
        assert (finished.text, finished.status) == (FOUND, "success")
        assert (unknown.tool_call_id, unknown.status) == ("killed.1", "error")
        assert "outcome is unknown" in unknown.text
        assert reply.text == "reply to next"
        assert shown(store) == said(graph)
        assert [row.status for row in store.list()] == ["idle"]
        assert saver.missing_results(THREAD) == []


@pytest.mark.parametrize("kind", ["plain", "delta"])
@pytest.mark.parametrize("prompted", [False, True], ids=["at once", "after a refused prompt"])
def test_the_cure_makes_the_next_prompt_valid(path, kind, prompted):
    kill_inside_a_tool(path, kind)
    with turnlog.open(path) as store:
        saver = TurnlogSaver(store)
        graph = AGENTS[kind](saver)
        if prompted:
            with pytest.raises(ValueError, match="a tool call has no result"):
                graph.invoke(prompt("anyone there?", "early"), THREAD)
        messages = cured(graph, saver)
        assert [message.type for message in messages[:4]] == ["human", "ai", "tool", "tool"]
        assert said(graph)[4:] == ["anyone there?"] * prompted + ["next", "reply to next"]
        assert shown(store) == said(graph)
        assert store.read("t").pending_calls == ()


def test_a_kill_inside_a_subgraph_leaves_nothing_to_answer(path):
    kill_inside_a_tool(path, "nested")
    with turnlog.open(path) as store:
        saver = TurnlogSaver(store)
        graph = AGENTS["nested"](saver)
        cured(graph, saver)
        assert shown(store) == said(graph) == ["lookup hang", "next", "reply to next"]
        assert store.read("t").pending_calls == ()


@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_a_call_that_was_removed_needs_no_result(store, kind):
    saver = TurnlogSaver(store)
    assert saver.missing_results(THREAD) == []
    graph = AGENTS[kind](saver)
    graph.invoke(prompt("approve", "a"), THREAD)
    assert [result.tool_call_id for result in saver.missing_results(THREAD)] == ["a.0"]
    graph.update_state(THREAD, {"messages": [RemoveMessage("re:a")]}, as_node="tools")
    assert saver.missing_results(THREAD) == []


def test_a_write_is_one_commit_so_a_kill_cannot_part_a_call_from_its_deferral(store, path):
    seen = []

    def peek(session, event):
        if event.type == "assistant/message" and not seen:
            time.sleep(0.15)  # Longer than events may wait for the disk.
            with turnlog.open(path) as other:
                seen.append(shown(other))

    with store.on("session/event", peek):
        agent(TurnlogSaver(store)).invoke(prompt("lookup", "a"), THREAD, durability="sync")
    assert seen == [["lookup"]]
