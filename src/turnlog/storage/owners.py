"""Owner tokens. A session's row holds the token of the open store that may write to it."""

import os
import sys


def owner_token(slot: str = "") -> str:
    """A token that is never reused, and that says who holds it. `slot` is for the backend."""
    return f"{slot}:{os.urandom(8).hex()}:{os.getpid()}:{_host()}"


def describe_owner(token: str) -> str:
    _, _, pid, host = token.split(":", 3)
    return f"process {pid} on {host}"


def _host() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "this host")
    return os.uname().nodename
