"""A comparison's box plots and ROC curves, as PNG."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from nasoseg.evaluation.pictures import WIDTH_INCHES, as_png
from nasoseg.experiments.comparison import SCOPES, Comparison, MethodRow, Scope
from nasoseg.grid import Array

_PANELS: tuple[tuple[str, Scope, str], ...] = (
    ("Dice, whole scan", "scan", "dice"),
    ("Dice inside the localiser's box", "box", "dice"),
    ("HD95 in mm, whole scan", "scan", "hd95_mm"),
)
_LOWEST_FALSE_RATE: dict[Scope, float] = {"scan": 1e-5, "box": 1e-3}
_DASHES = ("-", "--", ":", "-.")


def box_plots(comparison: Comparison) -> bytes:
    rows = comparison.ranked
    figure = Figure(figsize=(WIDTH_INCHES, len(_PANELS) * (0.75 + 0.26 * len(rows))), layout="constrained")
    panels = figure.subplots(len(_PANELS), sharey=True)
    for axes, (title, scope, metric) in zip(panels, _PANELS, strict=True):
        samples = [[getattr(one.scores, metric) for _, one in row.measured(scope)] for row in rows]
        axes.boxplot(
            samples,
            orientation="horizontal",
            widths=0.65,
            showfliers=False,
            patch_artist=True,
            boxprops={"facecolor": "#d5e5f6"},
            medianprops={"color": "#c2410c", "linewidth": 2},
        )
        for place, sample in enumerate(samples, 1):
            axes.plot(
                sample, place + np.linspace(-0.18, 0.18, len(sample)), ".", color="#1f5fa8", markersize=4, zorder=3
            )
        if metric == "dice":
            axes.set_xlim(-0.02, 1.02)
        else:
            axes.set_xscale("symlog", linthresh=1, linscale=0.3)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set_title(title)
        axes.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(1, len(rows) + 1), [_label(row) for row in rows])
    panels[0].invert_yaxis()
    return as_png(figure)


def roc_curves(comparison: Comparison) -> bytes:
    rows, colours = comparison.ranked, colormaps["tab10"]
    figure = Figure(figsize=(WIDTH_INCHES, 4 + 0.11 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(SCOPES), sharey=True)
    for axes, (scope, title) in zip(panels, SCOPES.items(), strict=True):
        for place, row in enumerate(rows):
            dash, colour = divmod(place, colours.N)
            style = {"color": colours(colour), "linestyle": _DASHES[dash % len(_DASHES)], "linewidth": 1.4}
            axes.plot(*mean_roc(row, scope).T, **style)
        axes.set(xlim=(_LOWEST_FALSE_RATE[scope], 1), ylim=(0, 1.01), title=title, xlabel="False positive rate")
        axes.set_xscale("log")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("True positive rate")
    figure.legend(panels[0].lines, [_label(row) for row in rows], loc="outside lower center", frameon=False, ncols=2)
    return as_png(figure)


def mean_roc(row: MethodRow, scope: Scope) -> Array:
    """(threshold, 2): the false and true positive rates, each the mean over cases."""
    curves = [one.roc for _, one in row.measured(scope) if one.roc]
    return np.mean(curves, 0) if curves else np.empty((0, 2))


def _label(row: MethodRow) -> str:
    """Dollars would start a formula."""
    name = row.name.encode(errors="replace").decode()
    return (name if len(name) <= 48 else f"…{name[-47:]}").replace("$", r"\$")
