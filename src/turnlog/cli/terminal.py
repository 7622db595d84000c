"""Printing. Stored text is untrusted, so it reaches a terminal only through `safe`, and never as markup."""

import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len, set_cell_size

from ..formats.printable import safe as safe
from ..formats.printable import safe_json
from ..log.values import to_json


def print_json(value: object) -> None:
    sys.stdout.buffer.write(safe_json(to_json(value)) + b"\n")


def print_json_array(values: Iterable[object]) -> None:
    """Print the values as one JSON array, without holding them all in memory."""
    separator = b"["
    for value in values:
        sys.stdout.buffer.write(separator + safe_json(to_json(value)))
        separator = b",\n"
    sys.stdout.buffer.write(b"[]\n" if separator == b"[" else b"]\n")


def complain(message: str, *, label: str = "error") -> None:
    """Print a one-line message on standard error."""
    print(f"turnlog: {label}: {safe(message)}", file=sys.stderr)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. On a terminal, the last column is cut to fit."""
    table = [list(headings), *([safe(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        start = "".join(set_cell_size(cell, width) + "  " for cell, width in zip(row[:-1], widths, strict=False))
        print((start + fitted(row[-1], cell_len(start))).rstrip())


def fitted(text: str, used: int) -> str:
    """Cut `text` to fit a terminal line of which `used` columns are taken. Piped output is not cut."""
    room = max(shutil.get_terminal_size().columns - used, 20)
    if not sys.stdout.isatty() or cell_len(text[: 4 * room]) <= room:
        return text
    return set_cell_size(text[: 4 * room], room - 1) + "…"


def local_time(epoch_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch_ms / 1000))


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Give a function `update(done, total)` that draws a bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def note_next_page(cursor: str | None) -> None:
    if cursor is not None:
        complain(f"there are more: add --cursor {cursor}", label="note")
