"""Telling what a tool call is from its arguments: a command, an edit, a file, code, or just named values.

Nothing is dropped. An argument that is not recognised is shown as a field.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from ...log.blocks import ToolCall
from .colouring import Colourer, indented, language_of
from .diffs import PATCH_END, PATCH_START, Change, diff_nodes, edit_change, patch_changes, unified_lines
from .types import BlockDisplay, Section

_PATHS = ("file_path", "path", "filePath", "filename", "absolute_path")
_EDITS = (("old_string", "new_string"), ("old_str", "new_str"), ("oldText", "newText"), ("oldString", "newString"))
_RUNS_COMMANDS = re.compile(r"bash|shell|exec|terminal|command|run|pwsh", re.IGNORECASE)
_SHELL = re.compile(r"(?:.*/)?(?:ba|z|da)?sh")
_JAVASCRIPT = re.compile(r"^\s{0,40}(?:const|let) \w|\bawait tools\.", re.MULTILINE)
_MOST_FIELDS = 100
_MOST_READ = 300_000
_PREVIEW = 800


class _Text(NamedTuple):
    """A part of the arguments that is not a change to a file."""

    kind: Literal["command", "code", "field"]
    name: str | None
    text: str
    language: str | None = None


class ReadCall(NamedTuple):
    """A call's arguments in parts, with the path of the file that it concerns."""

    parts: list[_Text | Change]
    path: str | None

    def summary(self) -> BlockDisplay:
        """Return what the call's card says while it is folded."""
        changes = [part for part in self.parts if isinstance(part, Change)]
        texts = [part for part in self.parts if isinstance(part, _Text)]
        words = (
            [change.title for change in changes if change.title]
            or [part.text for part in texts if part.kind == "command"]
            or [part.name or part.text for part in texts if part.kind == "code"]
            or [part.text for part in texts if part.language is None]
            or [f"{part.name}: {part.text}" for part in texts]
        )
        kinds = [line.kind for change in changes for line in change.lines]
        preview = " · ".join([word[:_PREVIEW] for word in dict.fromkeys(words)])[:_PREVIEW]
        return BlockDisplay(preview=preview, added=kinds.count("added"), removed=kinds.count("removed"))

    def sections(self, colourer: Colourer) -> list[Section]:
        return [
            Section("diff", part.title, diff_nodes(part.lines, colourer))
            if isinstance(part, Change)
            else Section(part.kind, part.name, colourer.code(part.text, part.language))
            for part in self.parts
        ]


def read_call(call: ToolCall) -> ReadCall:
    if len(call.arguments) > _MOST_READ:
        return ReadCall([_Text("code", None, call.arguments)], None)
    try:
        raw = msgspec.json.decode(call.arguments, type=dict[str, msgspec.Raw])
        values = {name: msgspec.json.decode(value) for name, value in raw.items()}
    except (msgspec.DecodeError, RecursionError):
        values = None
    if values is None or len(values) > _MOST_FIELDS:
        code = _Text("code", None, call.arguments, _language(call.name, call.arguments))
        return ReadCall(list(_with_patches(code)) if call.arguments else [], None)
    path_name = next((name for name in _PATHS if isinstance(values.get(name), str)), "")
    path, parts = values.get(path_name), list[_Text | Change]()
    for names, found in _recognised(call.name, values, path):
        parts += found
        raw = {name: value for name, value in raw.items() if name not in names}
    if any(path == (part.title if isinstance(part, Change) else part.name) for part in parts):
        raw.pop(path_name, None)
    for name, value in raw.items():
        if isinstance(values[name], str):
            parts.append(_Text("field", name, values[name]))
        else:  # The model's own digits are kept, since a parsed number may be another.
            parts.append(_Text("field", name, indented(bytes(value).decode()), "json"))
    return ReadCall(parts, path)


def _recognised(
    tool: str, values: dict[str, Any], path: str | None
) -> Iterator[tuple[tuple[str, ...], list[_Text | Change]]]:
    """Yield the names of the arguments that have a form of their own, with their parts."""
    if edit := _edit(values, path):
        yield edit[0], [edit[1]]
    for name, value in values.items():
        if name == "edits" and isinstance(value, list) and value:
            edits = [
                edit for each in value if isinstance(each, dict) and len(each) == 2 and (edit := _edit(each, path))
            ]
            if len(edits) == len(value):
                yield (name,), [change for _, change in edits]
        elif name in ("command", "cmd") and (command := _command(tool, value)):
            language = "powershell" if tool.lower() in ("pwsh", "powershell") else "bash"
            yield (name,), list(_with_patches(_Text("command", None, command, language)))
        elif not isinstance(value, str):
            continue
        elif value.startswith(PATCH_START):
            yield (name,), list(_with_patches(_Text("code", None, value)))
        elif name in ("diff", "patch") and "@@" in value:
            yield (name,), [Change(path, unified_lines(value, path))]
        elif name in ("content", "file_text") and path is not None:
            yield (name,), [_Text("code", path, value, language_of(path))]
        elif name in ("code", "script") and ("\n" in value or "(" in value):
            stated = values.get("language")
            yield (name,), [_Text("code", None, value, stated if isinstance(stated, str) else _language(tool, value))]


def _edit(values: dict[str, Any], path: str | None) -> tuple[tuple[str, ...], Change] | None:
    for old, new in _EDITS:
        if isinstance(values.get(old), str) and isinstance(values.get(new), str):
            return (old, new), edit_change(path, values[old], values[new])
    return None


def _command(tool: str, value: object) -> str | None:
    """Return a command as it would be typed, or the patch that it applies. An editor's `command` is not one."""
    match value:
        case str() if _RUNS_COMMANDS.search(tool):
            return value
        case [str(shell), "-c" | "-lc", str(script)] if _SHELL.fullmatch(shell):
            return script
        case ["apply_patch", str(patch)] if patch.startswith(PATCH_START):
            return patch
        case list() if all(isinstance(word, str) for word in value):
            return shlex.join(value)
    return None


def _with_patches(part: _Text) -> Iterator[_Text | Change]:
    """Yield a text in parts, with any patch in it as changes. A script can give one to `apply_patch` on its input."""
    before, start, rest = f"\n{part.text}".partition(f"\n{PATCH_START}")
    patch, end, after = rest.partition(f"\n{PATCH_END}")
    if not end:
        yield part
        return
    if before.strip():
        yield part._replace(text=before[1:])
    yield from patch_changes(start[1:] + patch)
    if after.strip():
        yield part._replace(text=after.removeprefix("\n"))


def _language(tool: str, code: str) -> str | None:
    if _JAVASCRIPT.search(code):
        return "javascript"
    return "python" if "python" in tool.lower() or code.startswith(("import ", "from ", "def ")) else None
