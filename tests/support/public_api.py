"""Finding what a package uses of turnlog that a user could not."""

import ast
import importlib
import inspect
from importlib.util import resolve_name
from pathlib import Path

import turnlog
from turnlog import providers

SOURCES = Path(turnlog.__file__).parent
NAMED_TUPLES_OWN = {"_make", "_replace", "_asdict", "_fields"}


def is_exported(value, name):
    return any(name in api.__all__ and getattr(api, name) is value for api in (turnlog, providers))


def private_uses(source, package):
    """The names taken from the rest of turnlog that it does not export, and others' underscore attributes."""
    nodes, found, modules = list(ast.walk(ast.parse(source))), [], {}
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if alias.name.partition(".")[0] == "turnlog"]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            if origin.partition(".")[0] == "turnlog" and not origin.startswith(".".join(package.split(".")[:2])):
                for alias in node.names:
                    value = getattr(importlib.import_module(origin), alias.name)
                    found += [] if is_exported(value, alias.name) else [alias.name]
                    modules |= {alias.asname or alias.name: value} if inspect.ismodule(value) else {}
    own = NAMED_TUPLES_OWN | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            holder, name = ast.unparse(node.value), node.attr
            hidden = (
                name.startswith("_") and not name.endswith("__") and name not in own and holder not in ("self", "cls")
            )
            if hidden or (holder in modules and name not in modules[holder].__all__):
                found.append(name)
    return found


def private_uses_by_file(folder, pattern="**/*.py"):
    files = [file.relative_to(SOURCES.parent) for file in (SOURCES / folder).glob(pattern)]
    return {
        str(file): private_uses((SOURCES.parent / file).read_text("utf-8"), ".".join(file.parent.parts))
        for file in files
    }
