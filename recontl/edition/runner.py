"""Runs notebooks through papermill, into a folder of their own."""

import json
import os
import sys
import time
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import nbformat
import papermill

from recontl.edition.parameters import notebook_path
from recontl.files import HOME, IN_CHECKOUT, write

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


def sources(notebook: Any) -> str:
    """A digest of what a reader can type into a notebook."""
    return sha256(
        repr([(cell.cell_type, cell.source) for cell in notebook.cells]).encode()
    ).hexdigest()


def execute(name: str, parameters: Mapping[str, Any], out: Path, options: Mapping[str, str]) -> Any:
    """Run one notebook with this Python, save it under `out` and return it.

    `options` are the `RECONTL_…` variables that `Study` reads.
    """
    print(f"── {name}", file=sys.stderr)
    with TemporaryDirectory() as scratch:
        # A kernel of our own, because the reader's `python3` may belong to another environment.
        argv = [sys.executable, "-P", "-m", "ipykernel", "-f", "{connection_file}"]
        write(Path(scratch, "kernels/recontl/kernel.json"), json.dumps(KERNELSPEC | {"argv": argv}))
        environment = {"JUPYTER_PATH": scratch, "RECONTL_OUT": str(out), **options}
        if IN_CHECKOUT:  # so that the kernel imports this checkout, even if another is installed
            paths = [str(HOME), os.environ.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        try:
            with patch.dict(os.environ, environment):
                notebook = papermill.execute_notebook(
                    nbformat.read(notebook_path(name), 4),
                    None,
                    dict(parameters),
                    kernel_name="recontl",
                    progress_bar=False,
                    stderr_file=sys.stderr,
                    extra_arguments=["--log-level=ERROR", "--HistoryManager.enabled=False"],
                )
        except papermill.PapermillExecutionError as error:
            reason = " ".join(f"{error.ename}: {error.evalue}".split())
            raise RuntimeError(f"{name} stopped in cell {error.exec_count}: {reason}") from None
    if any(cell.metadata.papermill.status != "completed" for cell in notebook.cells):
        raise KeyboardInterrupt  # papermill swallows it

    notebook.metadata = {"kernelspec": KERNELSPEC, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":
            cell.outputs = [each for each in cell.outputs if each.get("name") != "stderr"]
    _save_beside_edits(notebook, notebook_path(name, out))
    return notebook


def _save_beside_edits(notebook: Any, path: Path) -> None:
    """Write the notebook. One that is there already is kept too, unless it is as a run left it."""
    if path.exists():
        try:
            earlier = nbformat.read(path, 4)
            untouched = earlier.metadata.get("recontl_sources") == sources(earlier)
        except (ValueError, nbformat.ValidationError):
            untouched = False
        if not untouched:
            kept = path.rename(path.with_stem(f"{path.stem}-edited-{time.time_ns()}"))
            print(f"Your edited notebook is now {kept}", file=sys.stderr)
    notebook.metadata["recontl_sources"] = sources(notebook)
    write(path, nbformat.writes(notebook) + "\n")
