"""What a redaction reports. `import turnlog` loads only this module of the package."""

import msgspec

from ...log.errors import TurnlogError
from ...log.values import FrozenDict


class Redacted(msgspec.Struct, frozen=True, rename="camel"):
    """The report of a redaction.

    `sessions` are those that were changed or, in a dry run, would be. `unreached` names each session or other place
    where the secret may remain, with the reason.
    """

    sessions: tuple[str, ...]
    unreached: FrozenDict[str, str]
    dry_run: bool


class RedactionIncomplete(TurnlogError):
    """The secret may still be stored. All that could be reached was redacted, and `report` says what."""

    def __init__(self, message: str, report: Redacted) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])
