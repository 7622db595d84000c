"""A conversation store for Pydantic AI."""

from ..extras import require

require("pydantic_ai", "pydantic-ai")

from .recording import Recording  # noqa: E402
from .store import TurnlogConversationStore  # noqa: E402

__all__ = ["Recording", "TurnlogConversationStore"]
