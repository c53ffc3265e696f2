"""Reads notebooks as students hand them in, and picks out the code that marking needs."""

import ast
import json
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager

# Both marks are in a cell's source, because some editors and servers strip metadata.
NOT_RUN = "# Not run when marking."
RECORD = re.compile(r"""^variant *= *Variant\(\s*["']([\w-]+)["'],\s*(\d+),?\s*\)""", re.MULTILINE)

_TIMING = re.compile(r"^([ \t]*)(%%(time|capture)\b.*|%time +)", re.MULTILINE)
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
_LARGEST_BYTES = 100e6


@dataclass
class Submission:
    name: str
    #: The (assignment, variant) that it says it is. There is one, unless it was edited.
    records: set[tuple[str, str]] = field(default_factory=set)
    cells: dict[str, list[str]] = field(default_factory=dict)  #: Statements, in running order.
    notes: list[str] = field(default_factory=list)
    refusal: str = ""  #: Why it cannot be marked.


def read_folder(folder: Path) -> list[Submission]:
    """Every file in the folder and below it, except what Jupyter and operating systems leave."""
    found = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_dir() or {".ipynb_checkpoints", "__MACOSX", ".DS_Store", ".git"} & {*name.parts}:
            continue
        try:
            found.append(_read(path, name.as_posix()))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as why:
            refusal = f"the file is damaged or unreadable ({type(why).__name__}: {why})"
            found.append(Submission(name.as_posix(), refusal=refusal))
    return found


def _read(path: Path, name: str) -> Submission:
    if path.suffix.lower() != ".ipynb" or not path.is_file():
        return Submission(name, refusal="it is not a notebook (.ipynb)")
    if path.stat().st_size > _LARGEST_BYTES:
        return Submission(name, refusal="it is over 100 MB: clear its outputs")
    notebook, submission = json.loads(path.read_bytes()), Submission(name)  # any BOM is understood
    if record := (notebook.get("metadata") or {}).get("recontl"):
        submission.records.add((str(record["assignment"]), str(record["variant"])))

    early, late = {}, {}
    for number, cell in enumerate(notebook["cells"], start=1):
        if cell["cell_type"] != "code":
            continue
        label, source = f"cell {number}", "".join(cell["source"]).replace("\r\n", "\n")
        submission.records.update(RECORD.findall(source))
        try:
            with warnings.catch_warnings(action="ignore"):
                python = TransformerManager().transform_cell(_TIMING.sub(r"\1", source))
                nodes = ast.parse(python).body
            if NOT_RUN in source:  # only its helpers are kept, and they give way to the answers
                early[label] = [ast.unparse(n) for n in nodes if isinstance(n, _DEFINITIONS)]
            else:
                late[label] = [ast.unparse(node) for node in nodes]
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            submission.notes.append(f"{label}: it is not valid Python ({error})")
    submission.cells = early | late
    return submission
