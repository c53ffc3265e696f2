"""Figures from tidy tables. Each method has one colour, line style and marker everywhere."""

import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from recontl.summary import estimate, select

# Okabe and Ito's colours. The proposed method is the only solid, dark line in greyscale.
_LOOKS: dict[str, tuple[str, Any, str]] = {
    "regular": ("#E69F00", ":", "s"),
    "conventional": ("#CC79A7", "--", "^"),
    "reconstruction": ("#0060A0", "-", "o"),
    "fine-tuned": ("#56B4E9", "-.", "D"),
    "decoder-only": ("#009E73", (0, (5, 1, 1, 1, 1, 1)), "v"),
    "random-features": ("#D55E00", (0, (1, 3)), "X"),
    "heuristic": ("#009E73", "-.", "P"),
    "untrained": ("#009E73", "-.", "P"),
    "full": ("#888888", (0, (6, 2)), "<"),
    "random": ("#AAAAAA", (0, (1, 1)), "x"),
    "centre": ("#AAAAAA", (0, (1, 1)), "x"),
    "abundant": ("#666666", (0, (6, 2)), ">"),
}
_BEST = ("#000000", (0, (8, 1.5, 1, 1.5)), "*")  # fp, optimum, perfect, bayes

LABELS = {
    "accuracy_pct": "Accuracy (%)",
    "rate_mbps": "Rate (Mbit/s)",
    "snr_db": "SNR (dB)",
    "error_m": "Localisation error (m)",
    "loss": "Loss",
}


def use_style() -> None:
    """The look of the paper's figures, for the rest of this process."""
    settings = {
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "legend.handlelength": 2.8,
        "lines.linewidth": 1.7,
        "pdf.fonttype": 42,
    }
    sns.set_theme("paper", "ticks", "colorblind", "DejaVu Sans", 1.05, rc=settings)


def look(method: str, marker: bool = False) -> dict[str, Any]:
    """Matplotlib's keywords for a method."""
    colour, dashes, symbol = _LOOKS.get(method) or _LOOKS.get(method.removesuffix("-tuned"), _BEST)
    return {"color": colour, "linestyle": dashes, "marker": symbol if marker else None}


def panels(columns: int, rows: int = 1, height: float = 2.9, **options: Any) -> Any:
    """The axes of a new figure, as wide as the page."""
    width = min(4.8 * columns, 9.6)
    return plt.subplots(rows, columns, figsize=(width, height * rows), **options)[1]


def lines(table: pd.DataFrame, x: str, ax: Axes | None = None, markers: bool = True) -> Axes:
    """Each method's mean against the column `x`, in a band of its 95% interval over seeds."""
    ax = ax or plt.gca()
    for method, rows in table.groupby("method", sort=False):
        points = rows.groupby(x)["value"].agg(estimate)
        mean, margin = np.array(points.tolist()).T
        style = look(str(method), markers)
        ax.plot(points.index, mean, label=method, markersize=4.5, **style)
        ax.fill_between(
            points.index, mean - margin, mean + margin, color=style["color"], alpha=0.15, lw=0
        )
    return ax


def curves(table: pd.DataFrame, task: str, metric: str, ax: Axes | None = None) -> Axes:
    """A stage's learning curve, from `Comparison.curves`."""
    ax = lines(select(table, task=task, metric=metric), "step", ax, markers=False)
    ax.set(xscale="log", xlabel="Step")
    ax.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
    if np.ptp(np.log10(ax.get_xlim())) < 2:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    return ax


def dots(table: pd.DataFrame, metric: str, task: str = "target", ax: Axes | None = None) -> Axes:
    """One row for each method: its seeds, their mean and its 95% interval."""
    ax = ax or plt.gca()
    groups = select(table, task=task, metric=metric).groupby("method", sort=False)["value"]
    if not len(groups):
        raise ValueError(
            f"no {task} rows for {metric!r}; there are {list(table['metric'].unique())}"
        )
    for y, (method, values) in enumerate(groups):
        style, (mean, margin) = look(str(method), marker=True), estimate(values)
        style["linestyle"] = ""
        ax.plot(values, np.full(len(values), y + 0.22), "|", color=style["color"], mew=0.8, ms=4)
        ax.errorbar(mean, y, xerr=margin, **style)
        label = format(mean, ".2f" if abs(mean) >= 1 or not mean else "#.2g").replace("-", "−")
        ax.annotate(label, (mean, y), (0, 4), textcoords="offset points", ha="center", size=8)
    ax.set_yticks(range(len(groups)), [str(method) for method, _ in groups])
    ax.set(ylim=(len(groups) - 0.5, -0.8), xlabel=LABELS.get(metric, metric))
    ax.margins(x=0.1)
    return ax


def cdfs(samples: Mapping[str, Any], label: str, ax: Axes | None = None) -> Axes:
    """Each method's distribution over the test set, with its mean in the legend."""
    ax = ax or plt.gca()
    for method, values in samples.items():
        flat = np.asarray(values).ravel()
        sns.ecdfplot(x=flat, ax=ax, label=f"{method} ({flat.mean():.2f})", **look(method))
    ax.set(xlabel=label, ylabel="Share of the test set")
    ax.legend(fontsize=8)
    return ax


def paired(table: pd.DataFrame, x: str, ax: Axes | None = None) -> Axes:
    """Differences against each method, for each category of the column `x`, around a zero line."""
    ax = ax or plt.gca()
    categories, methods = list(table[x].unique()), list(table["method"].unique())
    for (category, method), values in table.groupby([x, "method"], sort=False)["value"]:
        place = categories.index(category) + 0.44 * (methods.index(method) - (len(methods) - 1) / 2)
        style, (mean, margin) = look(str(method), marker=True), estimate(values)
        style["linestyle"] = ""
        ax.plot(
            np.full(len(values), place - 0.05), values, "_", color=style["color"], mew=0.8, ms=4
        )
        ax.errorbar(place, mean, margin, label=method, **style)
        label = f"{mean:+.2f}".replace("-", "−")
        ax.annotate(label, (place, mean), (5, 0), textcoords="offset points", va="center", size=8)
    ax.axhline(0, color="0.7", lw=1, zorder=0)
    ax.set_xticks(range(len(categories)), [textwrap.fill(str(each), 16) for each in categories])
    ax.set_xlim(-0.5, len(categories) - 0.25)
    return ax


def legend_above(ax: Axes, prefix: str = "") -> None:
    """One legend for the whole figure, from this panel's lines."""
    handles, labels = ax.get_legend_handles_labels()
    entries = {prefix + label: handle for label, handle in zip(labels, handles, strict=True)}
    ax.figure.legend(entries.values(), entries, loc="outside upper center", ncols=len(entries))
