"""The plugin that reports a store's work to OpenTelemetry."""

from collections.abc import Iterable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

from ...log.arguments import check_kind, checked_seconds
from ...log.errors import InvalidInput, InvalidState
from ...runtime.sync_async import twin
from ...store.store import SessionStore, live_sessions_of
from ...store.submit import checked_name

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider


class OpenTelemetryPlugin:
    """This plugin makes spans and metrics for what `store` does in this process, until the plugin is closed.

    It uses OpenTelemetry's global providers unless it is given others. With `content`, spans also hold prompts,
    replies, tools' arguments and results, and the text of errors. `queues` are the queues to report by name.
    """

    def __init__(
        self,
        store: SessionStore,
        *,
        content: bool = False,
        queues: Iterable[str] = ("default",),
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
    ) -> None:
        if find_spec("opentelemetry") is None or find_spec("opentelemetry.trace") is None:
            raise ModuleNotFoundError(
                'this plugin needs opentelemetry-api. In a clone of turnlog, run: pip install ".[opentelemetry]"',
                name="opentelemetry",
            )
        from .metrics import Metrics
        from .observer import TelemetryObserver
        from .spans import Spans

        check_kind("store", store, SessionStore, "what turnlog.open() returned")
        check_kind("content", content, bool, "True or False")
        if isinstance(queues, str):
            raise InvalidInput(f"queues must be a list of names, such as [{queues!r}].")
        names = [checked_name(queue, "a queue") for queue in queues]
        live_sessions = live_sessions_of(store)
        listeners = live_sessions.store_listeners
        if listeners.observer is not None:
            raise InvalidState("this store already has an OpenTelemetryPlugin, and a second would count all twice.")
        self._spans = Spans(tracer_provider, content=content)
        with ExitStack() as stack:
            stack.callback(self._spans.ender.close)
            metrics = Metrics(meter_provider, live_sessions, names)
            stack.callback(metrics.close)
            observer = TelemetryObserver(self._spans, metrics)
            stack.callback(observer.end_open_turns)
            stack.enter_context(store.on("session/created", observer.opened))
            stack.enter_context(store.on("session/disposed", observer.closed))
            stack.callback(setattr, listeners, "observer", None)
            listeners.observer = observer
            self._registrations = stack.pop_all()

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait until the tracer provider has every finished span. Return False if `timeout` seconds were too few.

        Call it before the provider's own `force_flush` or `shutdown`.
        """
        return self._spans.ender.flush(checked_seconds("timeout", timeout))

    def close(self) -> None:
        """Stop reporting, end the spans that are open, and flush."""
        self._registrations.close()

    aflush, aclose = twin(flush), twin(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
