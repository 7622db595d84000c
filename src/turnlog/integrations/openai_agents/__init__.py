"""A session for the OpenAI Agents SDK."""

from ..extras import require

require("agents", "openai-agents")

from .recording import Recording  # noqa: E402
from .session import TurnlogSession  # noqa: E402

__all__ = ["Recording", "TurnlogSession"]
