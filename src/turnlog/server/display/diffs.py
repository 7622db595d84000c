"""Changes to files, from the three forms in which agents write them: a unified diff, a patch, or old and new text."""

import re
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from .colouring import Colourer, language_of
from .types import Node

PATCH_START, PATCH_END = "*** Begin Patch", "*** End Patch"
"""These enclose a patch in the format of Codex's `apply_patch`."""

_MOST_COMPARED = 300
_MOST_STYLED = 5000
_PATCHED_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: (.*)")
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")

Kind = Literal["added", "removed", "same", "note"]
_KINDS: dict[str, Kind] = {"+": "added", "-": "removed", " ": "same", "": "same"}


class Line(NamedTuple):
    """One line of a diff. `text` starts with its sign, unless it is a note, such as the head of a hunk."""

    kind: Kind
    text: str
    path: str | None = None


class Change(NamedTuple):
    """What happens to one file."""

    title: str | None
    lines: list[Line]


def patch_changes(patch: str) -> list[Change]:
    """Return the changes in a patch of Codex's format."""
    changes, path = [Change(None, [])], None
    for text in patch.split("\n"):
        if found := _PATCHED_FILE.match(text):
            path = found[2].strip()
            changes.append(Change(path if found[1] == "Update" else f"{found[1]} {path}", []))
        elif text.strip() not in (PATCH_START, PATCH_END):
            changes[-1].lines.append(Line(_KINDS.get(text[:1], "note"), text, path))
    return [change for change in changes if change.title or change.lines]


def edit_change(path: str | None, old: str, new: str) -> Change:
    """Return the change that puts `new` in place of `old`. Long texts are not compared, as that is too slow."""
    before, after = old.split("\n") if old else [], new.split("\n") if new else []
    if max(len(before), len(after)) > _MOST_COMPARED:
        steps = [("replace", 0, len(before), 0, len(after))]
    else:
        steps = list(SequenceMatcher(None, before, after).get_opcodes())
    lines: list[Line] = []
    for step, start, stop, new_start, new_stop in steps:
        if step == "equal":
            lines += [Line("same", f" {text}", path) for text in before[start:stop]]
        else:
            lines += [Line("removed", f"-{text}", path) for text in before[start:stop]]
            lines += [Line("added", f"+{text}", path) for text in after[new_start:new_stop]]
    return Change(path, lines)


def unified_lines(diff: str, path: str | None = None) -> list[Line]:
    """Return the lines of a unified diff. A hunk's head says how long it is, which tells `--- a` from a removal."""
    lines: list[Line] = []
    old_left = new_left = 0
    for text in diff.split("\n"):
        kind = _KINDS.get(text[:1], "note")
        if found := _HUNK.match(text):
            old_left, new_left = int(found[1] or 1), int(found[2] or 1)
        elif kind != "note" and (old_left > 0 or new_left > 0):
            old_left, new_left = old_left - (kind != "added"), new_left - (kind != "removed")
        elif text.startswith(("--- ", "+++ ")):
            kind, path = "note", path if "/dev/null" in text else text[4:].partition("\t")[0]
        lines.append(Line(kind, text, path))
    return lines


def unified_diff(diff: str, colourer: Colourer) -> list[Node]:
    return diff_nodes(unified_lines(diff), colourer)


def diff_nodes(lines: list[Line], colourer: Colourer) -> list[Node]:
    """Return a node for each line, with its code coloured. Each hunk is coloured by itself."""
    nodes: list[Node] = []
    for (is_note, path), group in groupby(lines[:_MOST_STYLED], lambda line: (line.kind == "note", line.path)):
        hunk = list(group)
        coloured = colourer.lines([line.text[1:] for line in hunk], None if is_note else language_of(path))
        for line, code in zip(hunk, coloured, strict=True):
            sign = line.text[:1] if is_note else ["span", [line.text[:1]], "sign"]
            nodes.append(["line", [sign, *code, "\n"], line.kind])
    rest = "\n".join([line.text for line in lines[_MOST_STYLED:]])
    return [*nodes, rest] if rest else nodes
