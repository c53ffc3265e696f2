"""Channel gains from a user's file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse

from recontl.d2d.solvers import checked_gains


def load_gains(
    path: Path | str,
    *,
    key: str | None = None,
    unit: Literal["power", "db", "amplitude"] = "power",
    layouts: Literal["first", "last"] | None = None,
    transmitter_first: bool = False,
) -> np.ndarray:
    """Linear power gains (layout, receiver, transmitter) from `.npy`, `.npz` or MATLAB `.mat`.

    The file holds one N×N matrix, or a stack of them. Complex coefficients become `|h|²`.

    Args:
        key: The array's name, if the file has several that could be gains. A field of a MATLAB
            struct is `struct.field`.
        unit: What real values are: linear power gains, gains in decibels, or amplitudes.
        layouts: Which axis counts the layouts. It is needed only for an N×N×N stack.
        transmitter_first: Whether entry (i, j) is from transmitter i to receiver j.
    """
    if unit not in ("power", "db", "amplitude") or layouts not in (None, "first", "last"):
        raise ValueError("unit must be power, db or amplitude, and layouts first or last")
    path = Path(path)
    try:
        array = _stack(_choose(_read(path), key), layouts)
        if np.iscomplexobj(array):
            if unit == "db":
                raise ValueError("the values are complex, so they cannot be decibels")
            array, unit = np.abs(array.astype(complex)), "amplitude"
        gains = np.array(array.swapaxes(1, 2) if transmitter_first else array, float, order="C")
        if unit == "power" and (gains < 0).any():
            raise ValueError('it has negative values: if they are decibels, say so with unit "db"')
        if unit != "power":
            gains = 10 ** (gains / 10) if unit == "db" else gains**2
        checked_gains(gains)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    return gains


def _read(path: Path) -> dict[str, np.ndarray]:
    """The file's arrays by name. Nothing is unpickled."""
    kind = path.suffix.lower()
    if kind not in (".npy", ".npz", ".mat"):
        raise ValueError("the format must be .npy, .npz or .mat")
    path.stat()  # a missing file is not a damaged one
    try:
        if kind == ".mat":
            from pymatreader import read_mat

            return dict(_arrays(read_mat(path)))
        with path.open("rb") as file:
            if not file.peek().startswith((b"\x93NUMPY", b"PK")):  # else NumPy suspects a pickle
                raise ValueError("it does not begin like one")
            loaded = np.load(file, allow_pickle=False)
            return dict(_arrays({path.stem: loaded} if isinstance(loaded, np.ndarray) else loaded))
    except Exception as error:  # each library has its own dozen ways to fail on a bad file
        reason = (
            "it holds pickled objects, which are never loaded" if "pickle" in str(error) else error
        )
        raise ValueError(f"it is cut off, damaged or not a plain {kind} file ({reason})") from None


def _arrays(group: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name in group:
        try:
            value = group[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            continue  # Python objects that were saved beside the gains
        if issparse(value):
            value = value.toarray()
        elif isinstance(value, list) and len({getattr(x, "shape", None) for x in value}) == 1:
            value = np.array(value) if isinstance(value[0], np.ndarray) else None  # a cell array
        if isinstance(value, Mapping):
            yield from _arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.dtype.kind in "iufc":
            yield prefix + name, value


def _layout_axes(array: np.ndarray) -> list[str]:
    """The ways to read the array as a stack of square matrices of two links or more."""
    shape = array.shape if array.ndim != 2 else (1, *array.shape)
    if len(shape) != 3:
        return []
    pairs = {"first": shape[1:], "last": shape[:2]}
    return [where for where, (rows, columns) in pairs.items() if rows == columns > 1]


def _choose(arrays: dict[str, np.ndarray], key: str | None) -> np.ndarray:
    def listed(names: Any) -> str:
        return ", ".join(f"{name} {arrays[name].shape}" for name in names) or "no numeric array"

    if key is not None and key not in arrays:
        raise ValueError(f"no array is named {key!r}; it has {listed(arrays)}")
    considered = arrays if key is None else [key]
    suitable = [name for name in considered if _layout_axes(arrays[name])]
    if not suitable:
        raise ValueError(f"gains must be N×N or a stack of N×N, but it has {listed(considered)}")
    if len(suitable) > 1:
        raise ValueError(
            f"several arrays could be the gains: {listed(suitable)}. "
            "Choose one with key (in the notebook, gains_key)"
        )
    return arrays[suitable[0]]


def _stack(array: np.ndarray, layouts: str | None) -> np.ndarray:
    """The array with its layouts first."""
    if array.ndim == 2:
        return array[None]
    possible = _layout_axes(array)
    if layouts is None and len(possible) > 1:
        raise ValueError(
            f"the shape {array.shape} is ambiguous: set layouts (in the notebook, gains_layouts) "
            'to "first" or "last"'
        )
    if layouts and layouts not in possible:
        raise ValueError(f"the shape {array.shape} cannot have its layouts {layouts}")
    return array if (layouts or possible[0]) == "first" else np.moveaxis(array, -1, 0)
