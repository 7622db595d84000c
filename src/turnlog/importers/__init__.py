"""Importing the session logs of other agents, plain message lists, and turnlog's own exports."""

from .paths import ImportedSession, ImportFailure, ImportReport, aimport_paths, import_paths

__all__ = ["ImportFailure", "ImportReport", "ImportedSession", "aimport_paths", "import_paths"]
