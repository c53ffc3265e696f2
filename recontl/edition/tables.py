"""The tables that several notebooks and the README share, and how tables are saved."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from recontl.edition.records import all_metrics
from recontl.files import PACKAGE, write
from recontl.methods import PAPER_METHODS
from recontl.summary import select, summarise

TUNED = [f"{method}-tuned" for method in PAPER_METHODS]
SHOWN = [
    *PAPER_METHODS,
    *TUNED,
    "heuristic",
    "fp",
    "optimum",
    "perfect",
    "bayes",
    "full",
    "random",
    "centre",
]
HEADLINE = {
    ("mnist-a", "accuracy_pct"): "MNIST A accuracy, % ↑",
    ("mnist-b", "accuracy_pct"): "MNIST B accuracy, % ↑",
    ("fashion-a", "accuracy_pct"): "Fashion A accuracy, % ↑",
    ("fashion-b", "accuracy_pct"): "Fashion B accuracy, % ↑",
    ("d2d", "rate_mbps"): "D2D target rate, Mbit/s ↑",
    ("miso", "error_m"): "MISO error, m ↓",
    ("miso", "snr_db"): "MISO SNR, dB ↑",
}


def authors() -> pd.DataFrame:
    """What the authors' released checkpoints score on their own test sets (one seed)."""
    return pd.read_csv(PACKAGE / "data" / "authors.csv", comment="#")


def side_by_side(
    columns: Mapping[str, pd.DataFrame], rows: Mapping[str, tuple[str, str, str]]
) -> pd.DataFrame:
    """Several tidy tables as columns. `rows` names each (experiment, task, metric) to show."""
    parts = [
        select(table, experiment=experiment, task=task, metric=metric, method=method).assign(
            result=label, column=column
        )
        for label, (experiment, task, metric) in rows.items()
        for method in SHOWN
        if method not in TUNED or (task == "target" and not metric.endswith("_last"))
        for column, table in columns.items()
    ]
    table = summarise(
        pd.concat([part for part in parts if len(part)]), ["result", "method"], "column"
    )
    table = table[[column for column in columns if column in table]].reset_index()
    return table.assign(result=table["result"].mask(table["result"].duplicated(), ""))


def headline(metrics: pd.DataFrame) -> pd.DataFrame | None:
    """The target task of each application in the table: one row for each method."""
    methods = [*PAPER_METHODS, *TUNED, "heuristic", "optimum", "bayes"]
    parts = [
        select(metrics, experiment=experiment, task="target", metric=metric, method=methods).assign(
            column=label
        )
        for (experiment, metric), label in HEADLINE.items()
    ]
    if not (parts := [part for part in parts if len(part)]):
        return None
    table = summarise(pd.concat(parts), "method", "column")
    return table.loc[[method for method in methods if method in table.index]].reset_index()


def markdown(table: pd.DataFrame) -> str:
    return table.to_markdown(index=False, disable_numparse=True) + "\n"


_TEX = {
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "¼": "1/4",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "α": r"$\alpha$",
    "†": r"\dag{}",
    "…": r"\dots{}",
    ">": "$>$",
}


def save_table(table: pd.DataFrame, figures: Path, name: str) -> None:
    """As CSV, Markdown and LaTeX (with booktabs), under `figures/tables/`."""
    latex = table.rename_axis(columns=None).to_latex(index=False, escape=True)
    write(figures / "tables" / f"{name}.csv", table.to_csv(index=False))
    write(figures / "tables" / f"{name}.md", markdown(table))
    write(figures / "tables" / f"{name}.tex", latex.translate(str.maketrans(_TEX)))


def save_overview(results: Path, figures: Path, profile: str) -> pd.DataFrame | None:
    """Write `metrics.csv` and the headline table from these results, and return the latter."""
    metrics = all_metrics(results)
    write(figures / "tables" / "metrics.csv", metrics.to_csv(index=False))
    if (table := headline(select(metrics, profile=profile))) is not None:
        save_table(table, figures, "headline")
    return table
