"""How stored text is shown to a person: as Markdown, code, diffs and terminal output.

The result is a tree of `Node`s, never HTML. A browser makes an element for each kind that it knows, and a text node for
each string, so nothing that a user, a model or a tool wrote is parsed as markup.
"""
