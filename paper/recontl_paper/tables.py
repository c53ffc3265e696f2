"""The tables that several notebooks and the README share, and how tables are saved."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recontl.files import PACKAGE, locked
from recontl.summary import bootstrap, by_seed, estimate, latex, select, summarise
from recontl_paper import folder
from recontl_paper.records import METRIC_COLUMNS, all_metrics

PAPER = ["regular", "conventional", "reconstruction"]
REFERENCES = ["heuristic", "fp", "optimum", "perfect", "bayes", "full", "random", "centre"]
AUTHORS = "authors' checkpoints"
SIDE_BY_SIDE = """Each is a mean, with its 95% interval if there are several seeds. The authors'
checkpoints, shown for the paper's scenario, are one seed on their own test set."""
VARIANT = """Your variant of the method beside the paper's, on the same problem and seeds:
each seed, the mean and its interval."""
HEADLINE = {
    ("mnist-a", "accuracy_pct"): "MNIST A accuracy (%) ↑",
    ("mnist-b", "accuracy_pct"): "MNIST B accuracy (%) ↑",
    ("fashion-a", "accuracy_pct"): "Fashion A accuracy (%) ↑",
    ("fashion-b", "accuracy_pct"): "Fashion B accuracy (%) ↑",
    ("d2d", "rate_mbps"): "D2D rate (Mbit/s) ↑",
    ("d2d", "mbit_per_joule"): "D2D energy efficiency (Mbit/J) ↑",
    ("d2d", "objective"): "D2D, your objective ↑",
    ("miso", "error_m"): "MISO error (m) ↓",
    ("miso", "snr_db"): "MISO SNR (dB) ↑",
}


def authors() -> pd.DataFrame:
    """What the authors' released checkpoints score on their own test sets (one seed)."""
    return pd.read_csv(PACKAGE / "data" / "authors.csv", comment="#")


def over_seeds(table: pd.DataFrame) -> str:
    """For a caption: what a mean of this table's rows is taken over."""
    if (count := table["seed"].nunique()) == 1:
        return "one seed, and so no interval"
    return f"the mean over {count} seeds, with its 95% interval"


def interval_for(experiment: str) -> Callable:
    """Accuracies on digits are skewed, and so get a bootstrap interval."""
    return bootstrap if experiment.startswith(("mnist", "fashion")) else estimate


def lead(metrics: pd.DataFrame, metric: str, what: str, unit: str) -> str:
    """One sentence on how reconstruction compares in one experiment, paired by seed."""
    regular, conventional, ours = (
        by_seed(metrics, task="target", metric=metric, method=method) for method in PAPER
    )
    interval = interval_for(metrics["experiment"].iloc[0])
    return (
        f"Seed by seed, reconstruction changes {what} by {interval(ours - conventional):+.2f} "
        f"{unit} against conventional transfer, and by {interval(ours - regular):+.2f} {unit} "
        "against regular learning."
    )


def side_by_side(
    metrics: pd.DataFrame, rows: Mapping[str, tuple[str, str, str]], study: Any
) -> pd.DataFrame:
    """A run beside the published runs and the authors' checkpoints, unless its scenario differs.

    `rows` names each (experiment, task, metric) to show.
    """
    is_published = study.redraw and not study.options.drawn_from
    columns = {} if is_published else {"this run": metrics}
    if not study.changes:
        known = all_metrics(study.published)
        columns |= {f"{p} profile": select(known, profile=p) for p in ("fast", "paper")}
    columns = {k: select(v, experiment=list(metrics["experiment"])) for k, v in columns.items()}
    columns = {f"{k} ({_count(v)})": v for k, v in columns.items() if len(v)}
    if not study.changes:
        columns[AUTHORS] = authors().assign(seed=0)
    parts = [
        select(table, experiment=experiment, task=task, metric=metric, method=method).assign(
            result=label, column=column
        )[["result", "method", "column", "seed", "value"]]
        for label, (experiment, task, metric) in rows.items()
        for method in PAPER + REFERENCES
        if method in PAPER or not (metric.endswith("_last") or metric.startswith("of_"))
        for column, table in columns.items()
    ]
    interval, shown = interval_for(metrics["experiment"].iloc[0]), [p for p in parts if len(p)]
    table = summarise(pd.concat(shown), ["result", "method"], "column", interval=interval)
    table = table[[column for column in columns if column in table]].reset_index()
    if AUTHORS in table:  # some of whose numbers are known to one decimal only
        table[AUTHORS] = table[AUTHORS].str.removesuffix("0")
    return table.assign(result=table["result"].mask(table["result"].duplicated(), ""))


def sizes(app: Any) -> pd.DataFrame:
    """The widths and the weights of each part of an application's dense networks."""
    source, target = (app.parts(app.new_network(stage, 0)) for stage in ("source", "target"))
    parts = {"feature stage": source.features, "source head": source.head}
    parts |= {"target head": target.head, "decoder": app.new_decoder()}
    rows = []
    for name, part in parts.items():
        layers = [layer for layer in part if hasattr(layer, "in_features")]
        widths = [layers[0].in_features, *(layer.out_features for layer in layers)]
        weights = sum(weight.numel() for weight in part.parameters())
        rows.append((name.capitalize(), "-".join(map(str, widths)), f"{weights:,}"))
    return pd.DataFrame(rows, columns=["part", "widths", "weights"])


def _count(table: pd.DataFrame) -> str:
    return "1 seed" if (count := table["seed"].nunique()) == 1 else f"{count} seeds"


def headline(metrics: pd.DataFrame) -> pd.DataFrame | None:
    """The target task of each application. A changed scenario has a column of its own."""
    methods = [
        *PAPER,
        *(f"{m}-tuned" for m in PAPER),
        "conventional-fine-tuned",
        "fine-tuned",
        "heuristic",
        "optimum",
        "bayes",
    ]
    columns = {}
    for (experiment, metric), label in HEADLINE.items():
        rows = select(metrics, experiment=experiment, task="target", metric=metric, method=methods)
        for (changed, _), run in rows.groupby(
            ["changed", rows.groupby("method")["seed"].transform("nunique")]
        ):
            note = f"{_count(run)}; changed {changed}" if changed else _count(run)
            cells = summarise(run, "method", "metric", interval=interval_for(experiment))
            columns[f"{label}, {note}"] = cells[metric]
    if not columns:
        return None
    table = pd.DataFrame(columns).fillna("").rename_axis("Method")
    return table.loc[[method for method in methods if method in table.index]].reset_index()


def disagreements(new: pd.DataFrame, published: pd.DataFrame) -> tuple[int, list[str]]:
    """How many headline means can be compared, and those outside the published 95% interval.

    Both are taken over the seeds that the two runs share.
    """
    keys = ["profile", "experiment", "method", "task", "metric"]
    both = select(new, changed="", method=PAPER).merge(published, on=[*keys, "seed"])
    compared, found = 0, []
    for (_, experiment, method, task, metric), rows in both.groupby(keys):
        if (experiment, metric) in HEADLINE and len(rows) > 1:
            compared, mean, known = compared + 1, rows["value_x"].mean(), estimate(rows["value_y"])
            if not known.low <= mean <= known.high:
                found.append(f"{experiment} {method} {task} {metric}: {mean:.2f}, not {known}")
    return compared, found


def heading(name: str) -> str:
    """A column's name, with a capital unless it names a method."""
    return name if name in (*PAPER, *REFERENCES, "untrained") else name[:1].upper() + name[1:]


def markdown(table: pd.DataFrame) -> str:
    return table.to_markdown(index=False, disable_numparse=True) + "\n"


def as_files(table: pd.DataFrame, name: str, note: str = "") -> dict[str, bytes]:
    """As CSV, Markdown and LaTeX (with booktabs), under `figures/tables/`. Each has the note."""
    texts = {"csv": _csv(table), "md": markdown(table), "tex": latex(table)}
    if note := " ".join(note.split()):
        texts["csv"] = _csv(table.assign(Note=note))
        texts["md"] += f"\n{as_text(note)}\n"
        texts["tex"] = f"% {note}\n{texts['tex']}"
    return {f"figures/tables/{name}.{kind}": text.encode() for kind, text in texts.items()}


def as_text(note: str) -> str:
    """A note for Markdown. It may quote a reader's file names and values."""
    return re.sub(r"([\\`*$<\[\]])", r"\\\1", note)


def _csv(table: pd.DataFrame) -> str:
    return table.to_csv(index=False, lineterminator="\n")


def save_overview(results: Path, out: Path, profile: str) -> pd.DataFrame | None:
    """Write `metrics.csv` and the headline table from these results, and return the latter."""
    with locked(out):  # another chapter may be writing there
        metrics = all_metrics(results)
    columns = [*METRIC_COLUMNS, "changed"] if metrics["changed"].any() else METRIC_COLUMNS
    files = {"figures/tables/metrics.csv": _csv(metrics[columns]).encode()}
    if (table := headline(select(metrics, profile=profile))) is not None:
        files |= as_files(table, "headline")
    folder.save(out, files)
    return table
