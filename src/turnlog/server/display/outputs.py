"""A tool's output as what it is: a terminal's, a diff, JSON or the lines of a file."""

import re
from contextlib import suppress
from itertools import groupby

import msgspec

from ...log.blocks import Text, ToolResult
from .colouring import MOST_COLOURED, Colourer, indented, language_of
from .diffs import unified_diff
from .terminal import has_codes, terminal, without_codes
from .types import BlockDisplay, Node

# Codex puts a few lines about the process before a command's output.
_PREAMBLE = re.compile(
    r"(?:(?:Command:|Chunk ID:|Wall time|Process |Exit code:|Original token|Script )[^\n]*\n){1,8}Output:\n"
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_DIFF = re.compile(r"diff --git |--- [^\n]*\n\+\+\+ ")
_NUMBERED = re.compile(r" {0,8}\d{1,9}(?:→|\t|: )")
_PREVIEW = 600
_PREVIEW_LINES = 4


def output_summary(result: ToolResult) -> BlockDisplay:
    """Return the start of a result's own words, and the exit code that it states."""
    shown = BlockDisplay(preview="")
    for block in result.content:
        if isinstance(block, Text) and not shown.preview:
            preamble, output = _parts(block.text[:MOST_COLOURED])
            if found := _EXIT_CODE.search(preamble):
                shown.exit_code = int(found[1])
            lines = without_codes(output).lstrip("\n")[:_PREVIEW].split("\n")
            shown.preview = "\n".join(lines[:_PREVIEW_LINES]).rstrip()
    return shown


def output_nodes(text: str, path: str | None, colourer: Colourer) -> list[Node] | None:
    """Return the nodes for a result's text, or None if it is best shown as it is. `path` is the call's file."""
    preamble, output = _parts(text)
    nodes = _styled(output, path, colourer)
    return [["span", [preamble], "dim"], *(nodes or [output])] if preamble else nodes


def _parts(text: str) -> tuple[str, str]:
    cut = found.end() if (found := _PREAMBLE.match(text)) else 0
    return text[:cut], text[cut:]


def _styled(output: str, path: str | None, colourer: Colourer) -> list[Node] | None:
    if has_codes(output):
        return terminal(output)
    if _DIFF.match(output):
        return unified_diff(output, colourer)
    if output.startswith(("{", "[")) and len(output) <= MOST_COLOURED:
        with suppress(msgspec.DecodeError, RecursionError):
            return colourer.code(indented(output), "json")
    language = language_of(path)
    return _numbered(output, language, colourer) if colourer.can_colour(language) else None


def _numbered(output: str, language: str | None, colourer: Colourer) -> list[Node] | None:
    """Colour the lines that a tool has numbered, which are the file's. The others are the tool's own words."""
    cut = len(output) if len(output) <= MOST_COLOURED else max(output.rfind("\n", 0, MOST_COLOURED), 0)
    lines = [(found[0] if (found := _NUMBERED.match(line)) else "", line) for line in output[:cut].split("\n")]
    if not any(number for number, _ in lines):
        return None
    nodes: list[Node] = []
    for is_code, group in groupby(lines, lambda line: bool(line[0])):
        run = list(group)
        coloured = colourer.lines([line[len(number) :] for number, line in run], language if is_code else None)
        for (number, _), code in zip(run, coloured, strict=True):
            nodes += [["span", [number], "sign"], *code, "\n"] if is_code else [*code, "\n"]
    return [*nodes[:-1], output[cut:]]
