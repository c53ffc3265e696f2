"""Means, intervals and paired differences over the seeds of a tidy table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats


class Estimate(NamedTuple):
    """A mean over seeds, and the half-width of its 95% Student-t interval (NaN for one seed)."""

    mean: float
    margin: float

    def __format__(self, spec: str) -> str:
        mean = format(self.mean, spec or ".2f").replace("-", "−")
        if np.isnan(self.margin):
            return mean
        return f"{mean} ± {format(self.margin, spec.lstrip('+') or '.2f')}"

    def __str__(self) -> str:
        return format(self)


def estimate(values: Any) -> Estimate:
    values = np.asarray(values, float)
    if not len(values) or not np.isfinite(values).all():
        raise ValueError("cannot average over seeds: a value is missing or NaN")
    n = len(values)
    return Estimate(
        values.mean(), stats.sem(values) * stats.t.ppf(0.975, n - 1) if n > 1 else np.nan
    )


def select(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    """The rows in which each named column has the given value, or one of a list of values."""
    for column, value in wanted.items():
        table = table[table[column].isin(value if isinstance(value, list | tuple) else [value])]
    return table


def by_seed(table: pd.DataFrame, **wanted: object) -> pd.Series:
    """One value for each seed. Arithmetic on two of these is paired by seed."""
    values = select(table, **wanted).set_index("seed")["value"].sort_index()
    if values.empty or not values.index.is_unique:
        raise ValueError(f"{wanted} does not pick one value for each seed")
    return values


def summarise(table: pd.DataFrame, rows: Any, columns: Any, spec: str = ".2f") -> pd.DataFrame:
    """A table of "mean ± margin", in order of first appearance."""
    cells = table.pivot_table("value", rows, columns, lambda values: format(estimate(values), spec))
    down, across = (table.set_index(keys).index.unique() for keys in (rows, columns))
    return cells.reindex(index=down, columns=across).fillna("")


def with_ratio(table: pd.DataFrame, task: str, metric: str, to: str, name: str) -> pd.DataFrame:
    """The table, and each method's metric as a percentage of the reference `to`, seed by seed."""
    rows = select(table, task=task, metric=metric)
    keys = [column for column in table if column not in ("method", "value")]
    reference = rows[keys].merge(select(rows, method=to), "left", keys)["value"].to_numpy()
    return pd.concat([table, rows.assign(metric=name, value=100 * rows["value"] / reference)])
