"""Figures from tidy tables. Each method has one colour, line style and marker everywhere."""

import textwrap
from collections.abc import Callable, Mapping
from typing import Any
from zlib import crc32

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from recontl.summary import check_groups, estimate, select

WIDE, NARROW = 6.5, 4.0  # inches: the page's text, and one panel

# Okabe and Ito's colours. The proposed method is the only solid, dark line in greyscale.
_LOOKS: dict[str, tuple[Any, Any, str]] = {
    "regular": ("#E69F00", ":", "s"),
    "conventional": ("#CC79A7", "--", "^"),
    "reconstruction": ("#0060A0", "-", "o"),
    "conventional-whitened": ("#CC79A7", (0, (1, 1)), "v"),
    "reconstruction-whitened": ("#0060A0", (0, (1, 1)), "h"),
    "conventional-fine-tuned": ("#CC79A7", "-.", "d"),
    "fine-tuned": ("#56B4E9", "-.", "D"),
    "masked": ("#56B4E9", (0, (3, 1)), "p"),
    "ours": ("#D55E00", "-", "D"),
    "input-head": ("#D55E00", (0, (4, 1, 1, 1)), "<"),
    "nearest-neighbour": ("#009E73", (0, (6, 2)), "X"),
    "decoder-only": ("#56B4E9", (0, (5, 1, 1, 1, 1, 1)), "v"),
    "random-features": ("#999999", (0, (1, 3)), "X"),
    **dict.fromkeys(["heuristic", "untrained"], ("#009E73", "-.", "P")),
    **dict.fromkeys(["full", "abundant"], ("#666666", (0, (6, 2)), ">")),
    **dict.fromkeys(["random", "centre"], ("#AAAAAA", (0, (1, 1)), "x")),
    **dict.fromkeys(["fp", "perfect"], ("#000000", (0, (2.5, 1)), "+")),
    **dict.fromkeys(["optimum", "bayes", "all-labels"], ("#000000", (0, (8, 1.5, 1, 1.5)), "*")),
}

LABELS = {
    "accuracy_pct": "Accuracy (%)",
    "rate_mbps": "Rate (Mbit/s)",
    "snr_db": "SNR (dB)",
    "error_m": "Position error (m)",
    "loss": "Loss",
}


def use_style() -> None:
    """The look of the paper's figures, for the rest of this process."""
    sizes = ("axes.labelsize", "axes.titlesize", "figure.labelsize", "legend.title_fontsize")
    small = ("font.size", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
    plt.style.use(dict.fromkeys(sizes, 9) | dict.fromkeys(small, 8))
    plt.style.use(
        {
            "figure.constrained_layout.use": True,
            "figure.constrained_layout.hspace": 0.07,
            "figure.constrained_layout.wspace": 0.04,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "legend.handlelength": 2.6,
            "lines.linewidth": 1.4,
            "lines.markersize": 4.5,
            "pdf.fonttype": 42,
        }
    )


def look(method: str, marker: bool = False, line: bool = True) -> dict[str, Any]:
    """Matplotlib's keywords for a method. A user's own method gets a look from its name."""
    number = crc32(method.encode())
    own = (plt.get_cmap("Dark2")(number % 8), ("--", "-.", ":")[number % 3], "pdhX<"[number % 5])
    colour, dashes, symbol = _LOOKS.get(method) or _LOOKS.get(method.removesuffix("-tuned"), own)
    return {
        "color": colour,
        "linestyle": dashes if line else "",
        "marker": symbol if marker else None,
    }


def panels(columns: int, rows: int = 1, height: float = 2.3, **options: Any) -> Any:
    """The axes of a new figure: as wide as the page, or narrow if it has one column."""
    options.setdefault("figsize", (WIDE if columns > 1 else NARROW, height * rows))
    return plt.subplots(rows, columns, **options)[1]


def lines(table: pd.DataFrame, x: str, ax: Axes | None = None, markers: bool = True) -> Axes:
    """Each method's mean against a column, in a band of its 95% interval over seeds.

    Args:
        table: One metric of one task, such as a selection from `sweep`.
        x: The column for the horizontal axis.
        ax: Where to draw. By default, the current axes.
        markers: Whether to mark the points.

    Example:
        >>> table = pd.DataFrame({"method": "regular", "alpha": [1, 2], "seed": 0, "value": [3, 4]})
        >>> lines(table, "alpha", panels(1)).get_xlabel()
        'alpha'
    """
    check_groups(table, ["method", x])
    ax = ax or plt.gca()
    for method, rows in table.groupby("method", sort=False):
        points = rows.groupby(x)["value"]
        places, (mean, margin) = list(points.groups), np.transpose([estimate(v) for _, v in points])
        style = look(str(method), markers)
        ax.plot(places, mean, label=method, **style)
        ax.fill_between(
            places, mean - margin, mean + margin, color=style["color"], alpha=0.15, lw=0
        )
    ax.set_xlabel(ax.get_xlabel() or x)
    return ax


def curves(table: pd.DataFrame, task: str, metric: str, ax: Axes | None = None) -> Axes:
    """A stage's learning curve, for each method up to the step at which its first seed stopped.

    Args:
        table: `Comparison.curves`.
        task: "source" or "target".
        metric: "train_loss", or one of validation, such as "loss".
        ax: Where to draw. By default, the current axes.

    Example:
        >>> rows = {"method": "regular", "task": "target", "metric": "loss", "step": [10, 20]}
        >>> table = pd.DataFrame(rows | {"seed": 0, "value": [2, 1]})
        >>> curves(table, "target", "loss", panels(1)).get_xscale()
        'log'
    """
    check_groups(rows := select(table, task=task, metric=metric), ["method", "step"])
    points = []
    for method, own in rows.groupby("method", sort=False):
        # Seeds that stop at different steps have kept different steps of their curves.
        seeds = own.pivot(index="step", columns="seed", values="value")
        shared = seeds.interpolate("index", limit_area="inside").dropna()
        points.append(shared.melt(ignore_index=False).reset_index().assign(method=method))
    ax = lines(pd.concat(points), "step", ax, markers=False)
    ax.set(xscale="log", xlabel="Training step")
    ax.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
    if np.ptp(np.log10(ax.get_xlim())) < 1.8:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    return ax


def dots(
    table: pd.DataFrame,
    metric: str,
    task: str = "target",
    ax: Axes | None = None,
    interval: Callable = estimate,
) -> Axes:
    """One row for each method: its mean and 95% interval, over its seeds, which grey lines join.

    Args:
        table: As `compare` returns it.
        metric: The one to draw.
        task: "source" or "target".
        ax: Where to draw. By default, the current axes.
        interval: `summary.estimate` or `summary.bootstrap`.

    Example:
        >>> rows = {"method": "regular", "task": "target", "metric": "loss", "seed": [0, 1]}
        >>> dots(pd.DataFrame(rows | {"value": [2, 1]}), "loss", ax=panels(1)).get_xlabel()
        'Loss'
    """
    if (rows := select(table, task=task, metric=metric)).empty:
        raise ValueError(f"no {task} rows for {metric!r}; there are {table['metric'].unique()}")
    check_groups(rows, ["method"])
    ax, groups = ax or plt.gca(), rows.groupby("method", sort=False)["value"]
    methods = [str(method) for method, _ in groups]
    if "seed" in rows:
        seeds = rows.pivot(index="method", columns="seed", values="value").loc[methods]
        ax.plot(seeds.to_numpy(), np.arange(len(methods)), color="0.85", lw=0.5, zorder=0)
    for y, (method, values) in enumerate(groups):
        style, found = look(str(method), marker=True, line=False), interval(values)
        ax.plot(values, np.full(len(values), y), "|", color=style["color"], mew=0.6, alpha=0.6)
        ax.plot([found.low, found.high], [y, y], color=style["color"], lw=2)
        ax.plot(mean := found.mean, y, ms=5.5, **style)
        label = format(mean, ".2f" if abs(mean) >= 1 or not mean else "#.2g").replace("-", "−")
        ax.annotate(label, (mean, y), (0, 4), textcoords="offset points", ha="center")
    ax.set_yticks(range(len(methods)), methods, parse_math=False)
    ax.set(ylim=(len(methods) - 0.6, -0.8), xlabel=LABELS.get(metric, metric))
    ax.margins(x=0.1)
    return ax


def cdfs(samples: Mapping[str, Any], label: str, ax: Axes | None = None) -> Axes:
    """Each method's distribution over the test set.

    Args:
        samples: For each method, an array with a value for each test sample.
        label: For the horizontal axis.
        ax: Where to draw. By default, the current axes.

    Example:
        >>> len(cdfs({"regular": [1, 2, 3]}, "Error (m)", panels(1)).lines)
        1
    """
    ax = ax or plt.gca()
    for method, values in samples.items():
        ax.ecdf(np.asarray(values).ravel(), label=method, **look(method))
    ax.set(xlabel=label, ylabel="Share of the test set")
    ax.legend()
    return ax


def paired(table: pd.DataFrame, x: str, ax: Axes | None = None) -> Axes:
    """Paired differences around a zero line: each seed, the mean and its 95% interval.

    Args:
        table: One metric of one task, such as a selection from `summary.differences`.
        x: The column whose values are set side by side.
        ax: Where to draw. By default, the current axes.

    Example:
        >>> table = pd.DataFrame({"method": "regular", "size": 9, "seed": [0, 1], "value": [1, 2]})
        >>> len(paired(table, "size", panels(1)).get_xticks())
        1
    """
    check_groups(table, list(dict.fromkeys([x, "method"])))
    ax = ax or plt.gca()
    categories, methods = list(table[x].unique()), list(table["method"].unique())
    for (category, method), values in table.groupby([table[x], table["method"]], sort=False)[
        "value"
    ]:
        shift = 0.85 * (methods.index(method) + 0.5) / len(methods) - 0.425
        place = categories.index(category) + shift * (x != "method")
        style, (mean, margin) = look(str(method), marker=True, line=False), estimate(values)
        ax.plot(np.full(len(values), place - 0.05), values, "_", color=style["color"], mew=0.6)
        ax.errorbar(place, mean, margin, label=method, **style)
        label = f"{mean:+.2f}".replace("-", "−")
        ax.annotate(label, (place, mean), (5, 0), textcoords="offset points", va="center")
    ax.axhline(0, color="0.7", lw=1, zorder=0)
    ax.set_xticks(range(len(categories)), [textwrap.fill(str(each), 16) for each in categories])
    ax.set_xlim(-0.5, len(categories) - 0.25)
    return ax


def legend_above(ax: Axes, prefix: str = "") -> None:
    """One legend for the whole figure, clear of the data, in place of the panels' own."""
    entries: dict[str, Any] = {}
    for panel in ax.figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= {prefix + label: handle for label, handle in zip(labels, handles, strict=True)}
        if legend := panel.get_legend():
            legend.remove()
    across = 4 if ax.figure.bbox.width > NARROW * ax.figure.dpi else 3
    columns = -(-len(entries) // -(-len(entries) // across))  # rows of equal length
    options: Any = {"loc": "outside upper center", "ncols": columns, "columnspacing": 1.2}
    ax.figure.legend(entries.values(), entries, **options)
