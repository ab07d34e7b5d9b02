"""Small pieces of HTML. Every string is escaped, unless it is `Markup` that one of these functions made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from .style import pvalue_text

MOST_ROWS = 200


def join(parts: Iterable[Any]) -> Markup:
    """Pieces one after another."""
    return Markup("").join(parts)


def paragraph(content: object, kind: str = "") -> Markup:
    """A paragraph, or nothing if there is nothing to say."""
    return Markup('<p class="{}">{}</p>').format(kind, content) if content else Markup("")


def pvalue(value: float, prefix: str = "") -> Markup:
    """A p-value, marked so that tests and scrapers can find it."""
    return quoting_pvalue(prefix + pvalue_text(value))


def quoting_pvalue(text: str) -> Markup:
    """Text that holds a p-value, with the same mark."""
    return Markup('<span data-testid="pvalue">{}</span>').format(text)


def swatch(colour: str, name: str) -> Markup:
    """A name after its colour."""
    return Markup('<span style="color:{}">■</span> {}').format(colour, name)


def card(title: str, value: object, remark: object, kind: str) -> Markup:
    """One large figure, with a title above and a remark below."""
    template = '<div class="dn-card {}"><span class="dn-label">{}</span><b>{}</b><span class="dn-muted">{}</span></div>'
    return Markup(template).format(kind, title, value, remark)


def table(header: Sequence[object], rows: Sequence[Sequence[object]], total: int = 0) -> Markup:
    """A table. A very long one is cut short, and says so; `total` counts rows that the caller has cut already."""
    total = total or len(rows)

    def cells(tag: str, values: Sequence[object]) -> Markup:
        return Markup("<tr>{}</tr>").format(join(Markup(f"<{tag}>{{}}</{tag}>").format(value) for value in values))

    body = join(cells("td", values) for values in rows[:MOST_ROWS])
    template = (
        '<div class="dn-scroll"><table class="dn-table" style="margin-left:0">'
        "<thead>{}</thead><tbody>{}</tbody></table></div>"
    )
    more = f"The first {MOST_ROWS} of {total:,} rows." if total > MOST_ROWS else ""
    return Markup(template).format(cells("th", header), body) + paragraph(more, "dn-muted")


def details(summary: str, content: object) -> Markup:
    """Content that unfolds."""
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, content)


def code(python: str) -> Markup:
    """Python to unfold and copy."""
    return details("Show the Python call", Markup('<pre data-testid="code">{}</pre>').format(python))


def image(uri: str, description: str) -> Markup:
    """An embedded picture."""
    return Markup(
        '<img src="{}" alt="{}" style="max-width:100%;display:inline-block;vertical-align:top;margin:4px 8px 4px 0">'
    ).format(uri, description)
