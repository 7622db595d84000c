"""Plugins: what is built on a store's `session/*` listeners alone."""

from .jsonl import JsonlPlugin
from .session_file import load_jsonl

__all__ = ["JsonlPlugin", "load_jsonl"]
