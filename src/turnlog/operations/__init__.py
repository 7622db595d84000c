"""Looking after a store: checking, copying, exporting, pruning and measuring it."""

from .copying import Copied, acopy, copy
from .exporting import aexport, aexport_file, export, export_file
from .findings import Finding, Verified
from .salvaging import Salvaged, asalvage, salvage
from .verifying import averify, verify

__all__ = [
    "Copied",
    "Finding",
    "Salvaged",
    "Verified",
    "acopy",
    "aexport",
    "aexport_file",
    "asalvage",
    "averify",
    "copy",
    "export",
    "export_file",
    "salvage",
    "verify",
]
