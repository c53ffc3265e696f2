"""Means, intervals and paired differences over the seeds of a tidy table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean over seeds, with its 95% Student-t interval.

    Example:
        >>> f"{Estimate(2.0, 0.25):+.2f}"
        '+2.00 ± 0.25'
    """

    mean: float  #: Over the seeds.
    margin: float  #: Half of the interval's width. NaN for one seed.

    @property
    def low(self) -> float:
        """The interval's lower end."""
        return self.mean - self.margin

    @property
    def high(self) -> float:
        """The interval's upper end."""
        return self.mean + self.margin

    def __format__(self, spec: str) -> str:
        if np.isnan(self.margin):
            return _number(self.mean, spec)
        return f"{_number(self.mean, spec)} ± {_number(self.margin, spec.lstrip('+'))}"

    def __str__(self) -> str:
        return format(self)


class Interval(NamedTuple):
    """A mean over seeds, with an interval that need not be symmetric.

    Example:
        >>> f"{Interval(96.9, 95.8, 97.4):.1f}"
        '96.9 [95.8, 97.4]'
    """

    mean: float  #: Over the seeds.
    low: float  #: The interval's lower end.
    high: float  #: Its upper end.

    def __format__(self, spec: str) -> str:
        return "{} [{}, {}]".format(*(_number(value, spec) for value in self))

    def __str__(self) -> str:
        return format(self)


def _number(value: float, spec: str) -> str:
    text = format(value, spec or ".2f")
    if set(text) <= set("-0."):  # a value that rounds to zero is not negative
        text = format(0.0, spec or ".2f")
    return text.replace("-", "−")


def estimate(values: Any, level: float = 0.95) -> Estimate:
    """The mean, with Student's interval.

    Args:
        values: One for each seed.
        level: The interval's confidence.

    Example:
        >>> str(estimate([1, 2, 4]))
        '2.33 ± 3.79'
    """
    values = np.asarray(values, float)
    if not len(values) or not np.isfinite(values).all():
        raise ValueError("cannot average over seeds: a value is missing or NaN")
    if (n := len(values)) == 1:
        return Estimate(values.mean(), np.nan)
    return Estimate(values.mean(), values.std(ddof=1) / n**0.5 * stdtrit(n - 1, (1 + level) / 2))


def bootstrap(values: Any, level: float = 0.95) -> Interval | Estimate:
    """The mean, with a BCa bootstrap interval, which suits skewed seeds or two kinds of seed.

    With fewer than 20 seeds a bootstrap is too narrow, so Student's interval is given.

    Args:
        values: One for each seed.
        level: The interval's confidence.

    Example:
        >>> f"{bootstrap([90] * 3 + [98] * 27):.0f}"
        '97 [96, 98]'
    """
    from scipy import stats

    plain, values = estimate(values, level), np.asarray(values, float)
    if len(values) < 20 or not np.ptp(values):
        return plain
    found = stats.bootstrap([values], np.mean, confidence_level=level, rng=0)
    return Interval(plain.mean, *found.confidence_interval)


def select(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    """Some rows of a tidy table.

    Args:
        table: As `compare` returns it.
        wanted: For each named column, a value or a list of values.

    Example:
        >>> select(pd.DataFrame({"method": ["a", "b", "c"]}), method=["a", "c"]).index.tolist()
        [0, 2]
    """
    for column, value in wanted.items():
        table = table[table[column].isin(value if isinstance(value, list | tuple) else [value])]
    return table


def by_seed(table: pd.DataFrame, **wanted: object) -> pd.Series:
    """One value for each seed. Arithmetic on two of these is paired by seed.

    Args:
        table: As `compare` returns it.
        wanted: As for `select`. It must leave one row for each seed.

    Example:
        >>> by_seed(pd.DataFrame({"seed": [1, 0], "value": [5, 3]})).tolist()
        [3, 5]
    """
    values = select(table, **wanted).set_index("seed")["value"].sort_index()
    if values.empty or not values.index.is_unique:
        raise ValueError(f"{wanted} does not pick one value for each seed")
    return values


def check_groups(table: pd.DataFrame, keys: list[str]) -> None:
    """Refuse to average rows that share `keys`, unless they are different seeds of one thing."""
    groups = table.groupby(keys, dropna=False)
    others = [column for column in table if column not in (*keys, "seed", "value")]
    mixed = [column for column in others if (groups[column].nunique(dropna=False) > 1).any()]
    repeated = "seed" in table and table.duplicated([*keys, "seed"]).any()
    if mixed and (repeated or {"experiment", "task", "metric"} & set(mixed)):
        raise ValueError(f"this would average over {', '.join(mixed)}: select one, or group by it")
    if repeated:
        raise ValueError("a seed is in the table more than once, and would be counted again")


def summarise(
    table: pd.DataFrame, rows: Any, columns: Any, spec: str = ".2f", interval: Callable = estimate
) -> pd.DataFrame:
    """A table of "mean ± margin" over the seeds, in order of first appearance.

    Args:
        table: As `compare` or `sweep` returns it. A cell must get one row for each seed.
        rows: The column, or a list of columns, whose values become rows.
        columns: Likewise for columns.
        spec: The numbers' format.
        interval: `estimate` or `bootstrap`.

    Example:
        >>> table = pd.DataFrame({"method": "a", "metric": "m", "seed": [0, 1], "value": [1, 2]})
        >>> summarise(table, "method", "metric", ".1f").loc["a", "m"]
        '1.5 ± 6.4'
    """
    check_groups(table, [*np.atleast_1d(rows).tolist(), *np.atleast_1d(columns).tolist()])
    cells = table.pivot_table("value", rows, columns, lambda values: format(interval(values), spec))
    down, across = (table.set_index(keys).index.unique() for keys in (rows, columns))
    return cells.reindex(index=down, columns=across).fillna("")


def _reference(table: pd.DataFrame, method: str) -> np.ndarray:
    """For each row, the value of `method` in the row that agrees with it in all else."""
    keys = [column for column in table if column not in ("method", "value")]
    check_groups(table, [key for key in table if key not in ("seed", "value")])
    return table[keys].merge(select(table, method=method), "left", keys)["value"].to_numpy()


def differences(table: pd.DataFrame, against: str) -> pd.DataFrame:
    """Each other method's values less those of one method, paired by seed, as a tidy table.

    Args:
        table: As `compare` or `sweep` returns it.
        against: The method to subtract.

    Example:
        >>> table = pd.DataFrame({"method": ["a", "b"], "seed": 0, "value": [1.0, 3.0]})
        >>> differences(table, against="a")["value"].tolist()
        [2.0]
    """
    if against not in set(table["method"]):
        raise ValueError(f"the table has no method {against!r}")
    paired = table.assign(value=table["value"] - _reference(table, against))
    return paired[paired["method"] != against].dropna(subset="value")


def with_ratio(table: pd.DataFrame, task: str, metric: str, to: str, name: str) -> pd.DataFrame:
    """The table, and each method's metric as a percentage of a reference's, seed by seed.

    Args:
        table: As `compare` returns it.
        task: "source" or "target".
        metric: The metric to divide.
        to: The reference method.
        name: The new metric's name.

    Example:
        >>> rows = {"method": ["a", "best"], "task": "t", "metric": "m", "seed": 0, "value": [1, 4]}
        >>> with_ratio(pd.DataFrame(rows), "t", "m", to="best", name="pct")["value"].tolist()
        [1.0, 4.0, 25.0, 100.0]
    """
    rows = select(table, task=task, metric=metric)
    shares = 100 * rows["value"] / _reference(rows, to)
    return pd.concat([table, rows.assign(metric=name, value=shares)])


_TEX = {"±": r"\pm", "−": "-", "×": r"\times", "↑": r"\uparrow", "↓": r"\downarrow", "α": r"\alpha"}
_TEX |= {"†": r"\dagger", "…": r"\dots", "¼": "1/4", "≥": r"\ge", "≤": r"\le", "→": r"\to"}
_TEX |= {"²": "^2", "°": r"^\circ", "µ": r"\mu", "·": r"\cdot", ">": ">", "<": "<", "|": "|"}


def latex(table: pd.DataFrame) -> str:
    r"""A table as a LaTeX `tabular`, which needs the booktabs package. Text stays text.

    Args:
        table: Such as one from `summarise`. An index with a name becomes the first columns.

    Example:
        >>> latex(pd.DataFrame({"error_m": ["6.4 ± 0.7"]})).splitlines()[2:5]
        ['error\\_m \\\\', '\\midrule', '6.4 $\\pm$ 0.7 \\\\']
    """
    flat = table.reset_index(drop=not any(table.index.names))
    flat.columns = [" ".join(map(str, np.atleast_1d(name))).strip() for name in flat.columns]
    text = flat.to_latex(index=False, escape=True).replace("\n[", "\n{}[").replace("\n*", "\n{}*")
    return text.translate({ord(sign): f"${tex}$" for sign, tex in _TEX.items()})
