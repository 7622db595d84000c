"""The sources that a reply cites. Each API has its own form for them, which the log keeps as provider data."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...log.blocks import Text
from ...log.messages import Message
from .types import Source

_LISTS = ("citations", "annotations", "grounding_chunks", "citation_sources", "search_results")
_WRAPPERS = ("url_citation", "web", "retrieved_context", "maps")
_URLS = ("url", "uri", "source")
_TITLES = ("title", "document_title", "filename")
_QUOTES = ("cited_text", "text", "content", "snippet")
_DEEPEST = 6
_LONGEST_QUOTE = 600


def sources_of(message: Message) -> list[Source]:
    """Return each source once, in the order in which the reply first cites it."""
    held = [block.provider_data for block in message.content if isinstance(block, Text)]
    found: dict[str, Source] = {}
    for source in _sources_in([*held, message.provider_data], 0):
        first = found.setdefault(source.url or source.title, source)
        if first.title == first.url:  # One list may have only addresses, and another their titles.
            first.title = source.title
    return list(found.values())


def cites(block: Text) -> bool:
    return any(_sources_in(block.provider_data, 0))


def _sources_in(value: Any, depth: int) -> Iterator[Source]:
    if depth > _DEEPEST or not isinstance(value, Mapping | list | tuple):
        return
    for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        if name in _LISTS and isinstance(item, list | tuple):
            yield from filter(None, map(_source, item))
        else:
            yield from _sources_in(item, depth + 1)


def _source(cited: Any) -> Source | None:
    if isinstance(cited, str):
        return Source(cited, cited)
    if not isinstance(cited, Mapping):
        return None
    fields = next((cited[name] for name in _WRAPPERS if isinstance(cited.get(name), Mapping)), cited)
    url, title, quote = (
        next((fields[name] for name in names if fields.get(name) and isinstance(fields[name], str)), None)
        for names in (_URLS, _TITLES, _QUOTES)
    )
    if isinstance(index := fields.get("document_index"), int):
        title = title or f"Document {index + 1}"
    title = title or url or (quote and "A document")
    return Source(title, url, quote and quote[:_LONGEST_QUOTE]) if title else None
