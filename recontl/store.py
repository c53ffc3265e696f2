"""Finished jobs on disk: one safetensors file each, with a checksum."""

import os
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from recontl.files import cache_folder, write
from recontl.fingerprint import Fingerprint

FORMAT = 1
Arrays = dict[str, np.ndarray]


def _path(key: str) -> Path:
    return cache_folder() / f"runs-v{FORMAT}" / f"{key}.safetensors"


def _label(key: str, arrays: Arrays) -> dict[str, str]:
    return {"format": str(FORMAT), "checksum": Fingerprint().of([key, sorted(arrays.items())])}


def keep(key: str, arrays: Arrays) -> None:
    write(_path(key), save(arrays, _label(key, arrays)))


def recall(key: str) -> Arrays | None:
    """The kept result, or None if it is missing, damaged or from before `--fresh` began."""
    try:
        if _path(key).stat().st_mtime < float(os.environ.get("RECONTL_FRESH_SINCE", 0)):
            return None
        with safe_open(_path(key), "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return arrays if file.metadata() == _label(key, arrays) else None
    except (OSError, SafetensorError):
        return None
