"""A model of the rules for submitted prompts and approvals, written from their description. It uses no turnlog code.

The model includes the agent. A prompt's `kind` says what that does: `chat` replies, `pay` first runs a tool, `ask`
first defers two calls, and `raise` raises on every try. A worker can be killed at a `tool`, in the `stream` of the
last reply, or after that `final` reply.
"""

from dataclasses import dataclass, field


class Killed(Exception):
    """The worker has died."""


@dataclass(eq=False)
class Call:
    name: str
    needs_approval: bool
    approved: bool | None = None
    changed: bool = False
    """Whether the approver gave it other arguments."""
    has_run: bool = False
    held: bool = False
    """Whether its approval came with a copy, and has not been released."""

    @property
    def arguments(self) -> str:
        return f'"{self.name} changed"' if self.changed else f'"{self.name}"'


@dataclass
class Point:
    """A point in a log to which it can be rewound."""

    seq: int
    history: list[str]
    waiting: list[Call]


@dataclass
class Prompt:
    name: str
    kind: str
    has_text: bool
    before: Point | None
    held: bool = False
    started: bool = False
    has_asked: bool = False
    has_replied: bool = False
    kills: int = 0


@dataclass
class Conversation:
    history: list[str] = field(default_factory=list)
    waiting: list[Call] = field(default_factory=list)
    unknown: list[Call] = field(default_factory=list)
    queue: list[Prompt] = field(default_factory=list)
    outcomes: dict[str, str | None] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    is_cut_off: bool = False

    @property
    def undecided(self) -> list[Call]:
        return [call for call in self.waiting if call.approved is None]

    def submit(self, prompt: Prompt) -> None:
        self.queue.append(prompt)
        self.outcomes[prompt.name] = None

    def decide(self, name: str, *, approve: bool, changed: bool) -> bool:
        call = next((call for call in self.undecided if call.name == name), None)
        if call is not None:
            call.approved, call.changed = approve, changed
        return call is not None

    def open(self) -> None:
        """Have each call whose approval is held wait for a decision again."""
        for call in self.waiting:
            if call.held:
                call.approved, call.changed, call.held = None, False, False

    def cancel(self) -> bool:
        if not self.queue:
            return False
        self._end("cancelled")
        return True

    def rewind(self, point: Point) -> None:
        self.history, self.unknown = point.history.copy(), []
        self.waiting = [call for call in point.waiting if not call.has_run]

    def fork(self, *, keep_pending: bool) -> "Conversation":
        """Return a fork, which has no work and no decisions. Nor can it repeat a call under the parent's approval."""
        waiting = [Call(call.name, True) for call in self.waiting if keep_pending and call.approved is not False]
        unknown = [Call(call.name, False) for call in self.unknown if not call.needs_approval]
        return Conversation(self.history.copy(), waiting, unknown)

    def work(self, effects: list[str], kill_at: str | None) -> None:
        """Do what a worker does, and add to `effects` the arguments of each call that runs. Raises `Killed`."""

        def reach(place: str) -> None:
            if place == kill_at:
                self.queue[0].kills += 1
                self.is_cut_off = True
                raise Killed

        def run(call: Call) -> None:
            effects.append(call.arguments)
            call.has_run = True
            self.waiting = [other for other in self.waiting if other is not call]
            self.unknown = [call, *(other for other in self.unknown if other is not call)]
            reach("tool")
            self.unknown.remove(call)

        while self.queue and not self.queue[0].held:
            prompt, self.is_cut_off = self.queue[0], False
            self.open()
            self._start(prompt)
            if prompt.has_replied:
                self._end("completed")
                continue
            for call in [*self.unknown, *(call for call in self.waiting if call.approved)]:
                run(call)
            if self.undecided:
                if not any(later.has_text or later.before for later in self.queue[1:]):
                    return
                self._end("cancelled")
            elif prompt.kind == "raise":
                self._end("failed")
            elif prompt.kind == "ask" and not prompt.has_asked:
                prompt.has_asked, self.waiting = True, [Call(f"{prompt.name}.{n}", True) for n in range(2)]
            elif prompt.kind == "pay" and not prompt.has_asked:
                prompt.has_asked = True
                run(Call(f"{prompt.name}.0", False))
            else:
                reach("stream")
                self.history.append(f"re: {prompt.name}")
                prompt.has_replied = True
                reach("final")

    def _start(self, prompt: Prompt) -> None:
        if prompt.started:
            return
        prompt.started = True
        if prompt.before is not None:
            self.rewind(prompt.before)
        if prompt.has_text:
            self.waiting = [call for call in self.waiting if call.approved]
            self.history.append(prompt.name)

    def _end(self, status: str) -> None:
        prompt = self.queue.pop(0)
        self.outcomes[prompt.name] = status
        if prompt.started:
            self.waiting, self.unknown, self.is_cut_off = [], [], False
