"""The plugins that come with turnlog."""

from .jsonl import JsonlPlugin
from .session_file import load_jsonl
from .telemetry.plugin import OpenTelemetryPlugin

__all__ = ["JsonlPlugin", "OpenTelemetryPlugin", "load_jsonl"]
