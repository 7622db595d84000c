"""A framework's token counts as turnlog's."""


def usage_data(*, total_input: int, output: int, read: int, written: int, reasoning: int) -> dict[str, int]:
    """`total_input` includes the tokens read from and written to the cache, and turnlog's input does not."""
    counts = {
        "inputTokens": max(total_input - read - written, 0),
        "outputTokens": output,
        "cacheReadTokens": read,
        "cacheWriteTokens": written,
        "reasoningTokens": reasoning,
    }
    return {name: count for name, count in counts.items() if count}
