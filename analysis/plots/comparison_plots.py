"""The plot of a comparison of models."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from .figures import COLOURS, new_figure, plain

NEAR_SHARE = 0.1
"""The close view shows the models within this share of the table's range from the best."""


def plot_comparison(table: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """Each model's score from `compare`, and a close view of how far it lies behind the best.

    Bars are one standard error of that paired difference. A filled dot is resolved from the best.
    """
    names, places = table.model.values, np.arange(table.sizes["model"])
    figure, axes = new_figure(1, 2, (10, 0.4 * len(names) + 1.5), figure, sharey=True)
    whole, close = axes[0]
    whole.bar_label(whole.barh(places, table.bits, 0.6, color=COLOURS[0]), fmt="%.3f", padding=3)
    whole.set_yticks(places, [plain(str(name)) for name in names])
    whole.set(xlabel="bits a sample over a Gaussian", xmargin=0.15, ylim=(len(names) - 0.5, -0.5))

    against = table.sel(other=names[0])
    behind, error = against.difference.values, against.difference_error.values
    near = (behind >= NEAR_SHARE * behind.min()) | (places < 2)
    close.axvline(0, color="0.6", ls="--", lw=1)
    for resolved, fill in ((True, COLOURS[1]), (False, "white")):
        rows = near & (against.resolved.values == resolved) & (places > 0)
        label = "resolved" if resolved else "unresolved"
        style = {"fmt": "o", "color": COLOURS[1], "mfc": fill, "label": label}
        if rows.any():
            close.errorbar(behind[rows], places[rows], xerr=error[rows], **style)
    close.plot(0, 0, "D", color=COLOURS[0], label="best")
    for place in places[~near]:
        text = f"← {behind[place]:.2f}"
        close.text(0.01, place, text, transform=close.get_yaxis_transform(), va="center")
    close.set(xlabel="difference from the best, in bits a sample", xmargin=0.1)
    close.locator_params(axis="x", nbins=5)
    close.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return figure
