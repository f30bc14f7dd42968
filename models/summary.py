"""A few facts as a table for Jupyter."""

from collections.abc import Mapping
from html import escape

AS_TEXT = "tex2jax_ignore mathjax_ignore"
"""The classes under which a notebook does not take dollar signs for mathematics."""


def html_summary(title: str, facts: Mapping[str, str], note: str = "") -> str:
    """Every word stays text, since names come from users' files."""
    left = 'style="text-align:left;padding-right:1em"'
    rows = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(fact)}</td></tr>"
        for name, fact in facts.items()
    )
    after = f"<p>{escape(note)}</p>" if note else ""
    return f'<div class="{AS_TEXT}"><b>{escape(title)}</b><table>{rows}</table>{after}</div>'
