"""Random runs of submit, decide, cancel, rewind, fork, copy, delete and kills agree with a model of the rules."""

import itertools
import random
import signal
from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.torture import eventually, report, rounds
from tests.support.work_model import Conversation, Killed, Point, Prompt
from turnlog import Submission, ToolCall, Worker
from turnlog.operations import copy, release_held_work, verify
from turnlog.providers import openai_chat
from turnlog.sessions.work import attempts

IDS = ("a", "b", "c")
ATTEMPTS = 3
WEIGHTS = {
    "submit": 18, "repeat": 2, "work": 14, "kill": 10, "decide": 18, "cancel": 5, "withdraw": 2,
    "rewind": 8, "fork": 5, "open": 4, "copy": 1, "release": 4, "delete": 2,
}  # fmt: skip


def agent(effect, kill_at, turn):
    """Be the agent that the model describes. All of its calls have one id, as some providers' do."""
    session, name, kind = turn.session, turn.data["name"], turn.data["kind"]

    def reach(place):
        if place == kill_at:
            session.flush()
            tell("killed")
            signal.raise_signal(signal.SIGKILL)

    def run_tool(block, call):
        with block.tool(call) as run:
            effect([call.arguments, run.key])
            reach("tool")
            run.result("paid")

    for call in (*session.unknown_calls, *session.approved_calls):
        run_tool(turn, call)
    while not turn.suspended:
        with turn.step() as step:
            openai_chat.request(session, model="m")
            messages = session.derive_messages()
            assert not any(message.interrupted and name in message.text.split() for message in messages)
            if kind == "raise":
                raise RuntimeError("poison")
            calls = [ToolCall("call", "pay", f'"{name}.{n}"') for n in range({"chat": 0, "pay": 1, "ask": 2}[kind])]
            if not calls or any(calls[0] in message.tool_calls for message in messages):
                calls = []
                step.text_delta(f"re: {name}")
                reach("stream")
            for call in step.reply(content=calls or None).tool_calls:
                if kind == "ask":
                    step.defer(call)
                else:
                    run_tool(step, call)
        if not calls:
            reach("final")
            return


class Run:
    """Each `do_` method does one thing to a session and to its model, and returns what is worth counting of it."""

    def __init__(self, seed, new_url, stack):
        self.random, self.new_url, self.stack = random.Random(seed), new_url, stack
        self.url = new_url()
        self.store = stack.enter_context(turnlog.open(self.url))
        self.model: dict[str, Conversation] = {}
        self.names = (f"p{n}" for n in itertools.count())
        self.keys: dict[str, str] = {}

    def do_submit(self, id, model):
        kind = self.random.choice(["chat", "pay", "pay", "ask", "ask", "ask", "ask", "raise"])
        before = self.random.choice(model.points) if model.points and self.random.random() < 0.25 else None
        prompt = Prompt(next(self.names), kind, self.random.random() < 0.8, before)
        text, data = prompt.name if prompt.has_text else None, {"name": prompt.name, "kind": kind}
        assert self.store.submit(id, text, key=prompt.name, before=before and before.seq, data=data).new
        model.submit(prompt)
        return self.do_work(id, model) if self.random.random() < 0.4 else None

    def do_repeat(self, id, model):
        if model.outcomes:
            assert not self.store.submit(id, "again", key=self.random.choice(list(model.outcomes))).new

    def do_work(self, id, model):
        effects, expected = [], []
        Worker(self.store, partial(agent, effects.append, None), attempts=ATTEMPTS).run_one(id)
        model.work(expected, None)
        self.check_effects(effects, expected)
        return "ran a call" if effects else None

    def do_kill(self, id, model):
        if not model.queue or model.queue[0].kills == ATTEMPTS - 1:
            return None
        place, expected = self.random.choice(["tool", "tool", "stream", "final"]), []

        def work():
            with turnlog.open(self.url) as store:
                Worker(store, partial(agent, tell, place), attempts=ATTEMPTS).run_one(id)
            tell("survived")

        with Child(work) as child:
            effects = []
            while not isinstance(said := child.hear(), str):
                effects.append(said)
        try:
            model.work(expected, place)
            assert said == "survived"
        except Killed:
            assert said == "killed"
        eventually(lambda: self.store.read(id).status != "running")
        self.check_effects(effects, expected)
        return f"killed at {place}" if said == "killed" else None

    def do_decide(self, id, model):
        names = [call.name for call in model.undecided] if self.random.random() < 0.8 else list(self.keys)
        if not names:
            return None
        name, approve = self.random.choice(names), self.random.random() < 0.75
        changed = approve and self.random.random() < 0.3
        won = self.store.decide(
            id, self.keys[name], approve=approve, arguments=f'"{name} changed"' if changed else None
        )
        assert won == model.decide(name, approve=approve, changed=changed)
        return "decided" if won else None

    def do_cancel(self, id, model):
        had_started = model.queue and model.queue[0].started
        assert self.store.cancel(id) == model.cancel()
        return "cancelled a started prompt" if had_started else None

    def do_withdraw(self, id, model):
        if model.queue:
            prompt = self.random.choice(model.queue)
            assert self.store.withdraw(id, prompt.name) == (not prompt.started)
            if not prompt.started:
                model.queue.remove(prompt)
                model.outcomes[prompt.name] = "cancelled"

    def do_rewind(self, id, model):
        if not model.points:
            return None
        point = self.random.choice([point for point in model.points if point.waiting] or model.points)
        model.open()
        with self.store.resume(id) as session:
            if model.queue:
                with pytest.raises(turnlog.SessionBusy):
                    session.rewind(before=point.seq)
                return None
            session.rewind(before=point.seq)
        model.rewind(point)
        return "rewound to a waiting call" if model.waiting else None

    def do_fork(self, id, model):
        fork_id = self.random.choice([other for other in IDS if other != id])
        if fork_id in self.model:
            self.do_delete(fork_id, None)
        if any(call.approved is False for call in model.waiting):
            self.do_open(id, model)  # A refusal reaches the log, and so a fork, only once the session is opened.
        keep_pending = self.random.random() < 0.6
        self.store.fork(id, id=fork_id, keep_pending=keep_pending).close()
        self.model[fork_id] = model.fork(keep_pending=keep_pending)
        return "forked a waiting call" if model.waiting else None

    def do_open(self, id, model):
        model.open()
        with self.store.resume(id) as session:
            assert session.approved_calls == tuple(as_asked(call) for call in model.waiting if call.approved)
            assert session.unknown_calls == tuple(map(as_asked, model.unknown))

    def do_copy(self, id, model):
        """Move to a copy of the store, in which all work is held."""
        self.url = self.new_url()
        source, self.store = self.store, self.stack.enter_context(turnlog.open(self.url))
        copy(source, self.store)
        for prompt in self.unfinished():
            prompt.held = True
        for call in self.waiting():
            call.held = bool(call.approved)
        return "copied work" if self.unfinished() else None

    def do_release(self, id, model):
        assert release_held_work(self.store) == sum(prompt.held for prompt in self.unfinished())
        for work in (*self.unfinished(), *self.waiting()):
            work.held = False

    def do_delete(self, id, model):
        self.store.delete(id)
        del self.model[id]

    def unfinished(self):
        return [prompt for model in self.model.values() for prompt in model.queue]

    def waiting(self):
        return [call for model in self.model.values() for call in model.waiting]

    def check_effects(self, effects, expected):
        assert [arguments for arguments, _ in effects] == expected
        for arguments, key in effects:
            self.check_key(arguments, key)

    def check_key(self, arguments, key):
        """Check that a call always has one key, which no other call has."""
        assert self.keys.setdefault(arguments.strip('"').split()[0], key) == key
        assert len(set(self.keys.values())) == len(self.keys)

    def check(self, ids):
        rows = self.store.approvals()
        undecided = [(id, call.arguments) for id, model in self.model.items() for call in model.undecided]
        assert sorted((row.session_id, row.call.arguments) for row in rows) == sorted(undecided)
        for row in rows:
            self.check_key(row.call.arguments, row.key)
        assert {row.id for row in self.store.list()} == set(self.model)
        for id in ids:
            model, view = self.model[id], self.store.read(id)
            assert [each.text for each in view.derive_messages() if each.text and not each.interrupted] == model.history
            assert [row.key for row in self.store.inbox(id)] == [each.name for each in model.queue if not each.started]
            for name, status in model.outcomes.items():
                outcome = self.store.outcome(Submission(id, name))
                assert (outcome and outcome.status) == status, name
                assert status != "completed" or outcome.text == f"re: {name}"
                assert status != "failed" or "poison" in outcome.error
            if not (model.is_cut_off or model.unknown or any(point.seq == view.seq for point in model.points)):
                model.points.append(Point(view.seq, model.history.copy(), model.waiting.copy()))

    def play(self, steps):
        """Do `steps` random things, and then everything that is left. Return how often each notable one happened."""
        seen, done = Counter(), []
        try:
            for action in self.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps):
                id = self.random.choices(IDS, [5, 2, 1])[0]
                action = action if id in self.model else "submit"
                done.append(f"{action} {id}")
                seen[getattr(self, f"do_{action}")(id, self.model.setdefault(id, Conversation()))] += 1
                self.check(self.model if action in ("copy", "fork", "delete") else [id])
        except Exception as error:
            error.add_note(f"after: {', '.join(done)}")
            raise
        self.do_release(None, None)
        for id, model in self.model.items():
            while model.queue:
                self.do_work(id, model)
                self.check([id])
                self.do_decide(id, model)
        self.check(self.model)
        assert verify(self.store).ok
        del seen[None]
        return seen


def as_asked(call):
    return ToolCall("call", "pay", call.arguments)


@pytest.mark.parametrize("seed", range(rounds(2, 40)))
def test_the_store_does_what_the_model_does(url, seed, request, tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "FIRST_DELAY", 0.0)
    paths = (str(tmp_path / f"{n}.db") for n in itertools.count())
    is_postgres = "://" in url
    new_url = request.getfixturevalue("cluster").new_url if is_postgres else paths.__next__
    with ExitStack() as stack:
        seen = Run(2 * seed + is_postgres, new_url, stack).play(rounds(120, 300))
    assert seen["decided"]
    assert seen["ran a call"]
    report("The rules of work", url, **seen)
