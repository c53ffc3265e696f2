"""Where files go, and how they are written without ever leaving half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent
#: The folder that holds `notebooks/` and `results/`: the package in a wheel, or else the checkout.
HOME = PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent
IN_CHECKOUT = HOME != PACKAGE


def cache_folder() -> Path:
    return Path(os.environ.get("RECONTL_CACHE") or user_cache_path("recontl"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
