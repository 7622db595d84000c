import sys

import click

from ..options import json_option, open_store
from ..terminal import print_json, progress_bar, safe


@click.command
@click.argument("ids", nargs=-1, metavar="[ID]...")
@json_option
def command(ids: tuple[str, ...], as_json: bool) -> None:
    """Check for damage, and exit with 1 if there is any. It changes nothing, and writers can keep running.

    With no ID it checks the whole store.
    """
    from ...operations import verify

    store = open_store()
    with progress_bar("Verifying") as update:
        verified = verify(store, ids or None, progress=update)
    if as_json:
        print_json(verified)
    else:
        for finding in verified.findings:
            place = "the store" if finding.session is None else f"session {finding.session!r}"
            if finding.seqs is not None:
                first, last = finding.seqs
                place += f", seq {first}" if first == last else f", seqs {first} to {last}"
            print(safe(f"{finding.severity}: {place}: {finding.message}"))
        if verified.unchecked:
            print(safe(f"Not checked, for want of --projections: {', '.join(verified.unchecked)}."))
        verdict = "no faults." if verified.ok else "`turnlog salvage ID` copies what is readable into a new session."
        print(f"Checked {verified.sessions:,} sessions and {verified.events:,} events: {verdict}")
    sys.exit(0 if verified.ok else 1)
