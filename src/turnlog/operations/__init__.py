"""The public functions that check, salvage, copy and export what is in a store."""

from ..maintenance.copy.run import Copied
from ..maintenance.salvage.run import Salvaged
from ..maintenance.verify.findings import Finding, Verified
from .datasets.choosing import SessionFilter
from .exporting import aexport, aexport_file, export, export_file
from .maintaining import acopy, arelease_held_work, asalvage, averify, copy, release_held_work, salvage, verify

__all__ = [
    "Copied",
    "Finding",
    "Salvaged",
    "SessionFilter",
    "Verified",
    "acopy",
    "aexport",
    "aexport_file",
    "arelease_held_work",
    "asalvage",
    "averify",
    "copy",
    "export",
    "export_file",
    "release_held_work",
    "salvage",
    "verify",
]
