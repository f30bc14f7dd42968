"""What every plot shares."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
SIGNED_MAP = "RdBu_r"
MAGNITUDE_MAP = "cividis"


class _Figure(Figure):
    """A figure that pyplot does not keep alive, and that notebooks still display."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png", dpi=80)
        return content.getvalue()


def new_figure(
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (7, 4),
    figure: Any = None,
    **options: Any,
) -> tuple[Figure, np.ndarray]:
    """A two-dimensional grid of axes, on a new figure or on the figure or subfigure given."""
    figure = figure or _Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def plain(text: str) -> str:
    """A user's text as matplotlib will show it unchanged: never mathematics, never hidden."""
    text = text.encode(errors="replace").decode().replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text  # Legends drop a leading underscore.


def budget_name(budget: float | None) -> str:
    return "converged" if budget in (None, np.inf) else f"{budget:g}"
