import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import turnlog
from tests.support.langgraph_agent import AGENTS, THREAD, agent, comparable, history, prompt, said, shown, stock_saver
from turnlog.integrations.langgraph import TurnlogSaver


class Counting(InMemorySaver):
    """Its versions are numbers, where the stock savers' are strings."""

    get_next_version = BaseCheckpointSaver.get_next_version


@pytest.mark.parametrize(("kind", "make"), [*((kind, stock_saver) for kind in AGENTS), ("plain", Counting)])
def test_an_imported_thread_has_its_branches_and_resumes_its_interrupt(store, kind, make):
    source, saver = make(), TurnlogSaver(store)
    old, new = AGENTS[kind](source), AGENTS[kind](saver)
    old.invoke(prompt("lookup lookup", "a"), THREAD)
    branch_point = old.get_state(THREAD).config
    old.invoke(prompt("abandoned", "b"), THREAD)
    old.invoke(prompt("lookup approve", "c"), branch_point)
    assert saver.import_threads(source) == ["t"]
    assert history(new) == history(old)
    resume = Command(resume="yes")
    assert comparable(new.invoke(resume, THREAD)) == comparable(old.invoke(resume, THREAD))
    assert history(new) == history(old)
    assert shown(store) == said(old)


def test_an_import_that_failed_leaves_no_part_of_a_thread_and_can_be_run_again(url, monkeypatch):
    source = stock_saver()
    for id in "abc":
        agent(source).invoke(prompt(f"old {id}", id), {"configurable": {"thread_id": id}})
    get_tuple, newest = source.get_tuple, source.get_tuple({"configurable": {"thread_id": "b"}}).config
    with turnlog.open(url) as store:
        saver = TurnlogSaver(store)
        with monkeypatch.context() as patch:
            patch.setattr(source, "get_tuple", lambda config: None if config == newest else get_tuple(config))
            with pytest.raises(turnlog.InvalidState, match="'b' changed"):
                saver.import_threads(source, ["a", "b", "absent"])
        assert [row.id for row in store.list()] == ["a"]
        agent(saver).invoke(prompt("new c", "n"), {"configurable": {"thread_id": "c"}})
        assert saver.import_threads(source) == ["b"]
        assert [shown(store, id)[::2] for id in "abc"] == [["old a"], ["old b"], ["new c"]]
