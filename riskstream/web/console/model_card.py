"""A model card's Markdown as HTML. Markup, links and images in it stay text."""

from markdown_it import MarkdownIt
from markupsafe import Markup

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_MARKDOWN.disable(["link", "image", "autolink", "reference"])


def card_html(card: str) -> Markup:
    tokens = _MARKDOWN.parse(card)
    for token in tokens:
        if token.type.startswith("heading"):  # The page has its own first heading.
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
        elif token.type == "table_open":  # It scrolls, so a keyboard must reach it.
            token.attrs["tabindex"] = 0
        elif token.attrs.pop("style", None) == "text-align:right":  # The page forbids styles.
            token.attrs["class"] = "num"
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
