import pytest

from tests.support.cost import lines_run
from tests.support.pure_logs import history_of, log, random_edited_log, replace, reply, result, rewind, seqs, user
from turnlog import InvalidEvent
from turnlog.log.history import History, entries_of


def test_the_history_matches_a_naive_model_after_every_event():
    for seed in range(150):
        events, expected = random_edited_log(seed)
        seen = [[]]
        history = History(seen.__getitem__)
        for event in events:
            history.extend(entries_of([event]))
            seen.append(list(history.messages))
        assert [seqs(messages) for messages in seen] == expected, seed


def test_a_history_that_starts_partway_ends_the_same():
    for seed in range(60):
        events, expected = random_edited_log(seed)

        def earlier(count, events=events):
            return history_of(events[:count]).messages

        history = History(earlier, earlier(20), 20)
        for event in events[20:]:
            history.extend(entries_of([event]))
            assert seqs(history.messages) == expected[event.seq + 1], seed


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        pytest.param([reply(*"abc"), result("c"), result("a"), result("b")], [0, 2, 3, 1], id="call order"),
        pytest.param([reply(*"aba"), result("a"), result("a"), result("b")], [0, 1, 3, 2], id="a repeated id"),
        pytest.param([user(), user(), user(), replace(0, 1, "s")], [3, 2], id="a summary stands in place"),
        pytest.param([user(), user(), replace(0, 0, "s"), replace(2, 1, "t")], [3], id="spans go by position"),
        pytest.param([user(), user(), replace(0, 1, "s"), rewind(2)], [0, 1], id="a rewind undoes an edit"),
        pytest.param([user(), user(), rewind(1), rewind(2)], [0, 1], id="a rewind undoes a rewind"),
    ],
)
def test_messages_stand_in_the_documented_order(pairs, expected):
    assert seqs(history_of(log(*pairs)).messages) == expected


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (replace(7, 1), "has seq 7"),
        (replace(0, 8), "has seq 8"),
        (replace(1, 0), "seq 1 comes after"),
        (rewind(3), "has 2 events"),
        (rewind(-1), "cannot rewind"),
    ],
)
def test_an_edit_that_does_not_apply_is_refused_and_changes_nothing(edit, cause):
    *events, last = log(user(), user(), edit)
    history = history_of(events)
    with pytest.raises(InvalidEvent, match=cause):
        history.extend([last])
    assert seqs(history.messages) == [0, 1]


def test_a_rewind_over_plain_appends_loads_no_earlier_history():
    history = History(lambda count: pytest.fail("an earlier history was loaded"))
    history.extend(entries_of(log(user(), replace(0, 0, "s"), reply(), user(), rewind(3), user(), rewind(2))))
    assert seqs(history.messages) == [1]


@pytest.mark.parametrize(
    ("kept", "removed", "due"), [(1, 63, False), (1, 64, True), (400, 99, False), (400, 100, True)]
)
def test_an_index_is_due_once_edits_remove_64_messages_and_a_quarter_of_those_held(kept, removed, due):
    history = history_of(log(*[user()] * (kept + removed), rewind(kept)))
    assert history.take_index() == (list(range(kept)) if due else None)
    assert history.take_index() is None


def test_a_copy_is_independent_and_remembers_the_edits():
    events = log(user(), user(), replace(0, 1, "s"), rewind(2))
    original = history_of(events[:3])
    copied = original.copy()
    copied.earlier = original.earlier
    copied.extend(events[3:])
    assert (seqs(original.messages), seqs(copied.messages)) == ([2], [0, 1])


def test_a_long_history_that_takes_its_indexes_matches_the_naive_model():
    for seed in range(10):
        events, expected = random_edited_log(seed, 400)
        seen = [[]]
        history = History(seen.__getitem__)
        for event in events:
            history.extend(entries_of([event]))
            seen.append(list(history.messages))
            if seed % 2:
                history.take_index()
        assert [seqs(messages) for messages in seen] == expected, seed


def test_a_rewind_past_a_recent_edit_loads_no_earlier_history_and_changes_only_what_the_edit_did():
    history = History(lambda count: pytest.fail("an earlier history was loaded"))
    *events, undo = log(*[user(), reply()] * 5, replace(2, 3, "s"), rewind(10))
    history.extend(entries_of(events))
    span, restored = history.plan(undo)
    assert (span, seqs(restored)) == (slice(2, 3), [2, 3])


def test_replacing_an_old_message_costs_no_more_in_a_longer_history():
    def cost(length):
        *events, last = log(*[user()] * length, replace(0, 0, "s"), replace(1, 1, "s"))
        history = history_of(events)
        return lines_run(lambda: history.extend([last]))

    assert cost(1000) == cost(10)
