"""A summary shares its seq with the system messages that its compaction carried over."""

import pytest

import turnlog
from tests.support.sessions import texts


@pytest.fixture
def session(store):
    session = store.create()
    session.user("first")
    session.system("Be brief.")
    session.assistant("reply")
    session.compact(session.plan_compaction(keep_tokens=0), "summary")
    return session


def test_such_a_summary_can_be_compacted_again(session):
    session.user("second")
    session.compact(session.plan_compaction(keep_tokens=0), "newer summary")
    assert texts(session.derive_messages()) == ["Be brief.", "newer summary"]


def test_excluding_it_leaves_the_system_prompt(session):
    session.exclude(session.last_seq)
    assert texts(session.derive_messages()) == ["Be brief."]


@pytest.mark.parametrize("block", [1, -1, (), 0.0, (0, 0), "0"])
def test_a_block_that_it_does_not_have_is_refused(session, block):
    with pytest.raises(turnlog.InvalidInput, match="no such block"):
        session.exclude(session.last_seq, block=block)
