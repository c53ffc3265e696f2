"""One master notebook → the handout, the solution and the key, through otter-grader."""

import ast
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import nbformat
import yaml

from recontl.classroom.commands import ASSIGNMENTS, MASTERS
from recontl.classroom.submissions import NOT_RUN, RECORD
from recontl.files import write


class Test(NamedTuple):
    question: str
    name: str
    source: str
    points: float
    hidden: bool


class Assignment(NamedTuple):
    handout: Any
    solution: Any
    key: list[Test]  #: The hidden tests, which carry all of the code questions' points.
    written: dict[str, float]  #: The points of each question that the teacher marks.


def build(name: str, variant: int) -> Assignment:
    from otter.assign import main as assign

    master = nbformat.read(MASTERS / f"{name}.ipynb", 4)
    for cell in master.cells:
        cell.source = RECORD.sub(f'variant = Variant("{name}", {variant})', cell.source)
    # otter leaves a temporary folder behind, so it is given one inside ours.
    with tempfile.TemporaryDirectory() as scratch, patch.object(tempfile, "tempdir", scratch):
        nbformat.write(master, path := Path(scratch, f"{name}.ipynb"))
        assign(str(path), scratch, no_pdfs=True, no_run_tests=True)
        handout, solution = (
            nbformat.read(Path(scratch, view, path.name), 4) for view in ("student", "autograder")
        )

    tests = _tests(solution.metadata.otter.tests)
    for notebook in (handout, solution):
        notebook.metadata = master.metadata | {"recontl": {"assignment": name, "variant": variant}}
        for number, cell in enumerate(notebook.cells):
            cell.id, cell.metadata = f"cell-{number}", {}
            if check := re.fullmatch(r'grader\.check\("(\w+)"\)', cell.source):
                cell.source = _self_check(check[1], tests)
                cell.metadata = {"jupyter": {"source_hidden": True}}
    raw = [cell.source for cell in master.cells if cell.source.startswith("# BEGIN QUESTION")]
    written = {q["name"]: q["points"] for q in map(yaml.safe_load, raw) if q.get("manual")}
    return Assignment(handout, solution, [test for test in tests if test.hidden], written)


def _tests(files: dict[str, str]) -> list[Test]:
    """The functions in otter's test file for each question, without their `@test_case(…)`."""
    tests = []
    for question, text in files.items():
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef):
                case: Any = node.decorator_list.pop()
                given = {each.arg: ast.literal_eval(each.value) for each in case.keywords}
                source = ast.unparse(node)
                tests.append(Test(question, node.name, source, given["points"], given["hidden"]))
    return tests


def _self_check(question: str, tests: list[Test]) -> str:
    """A cell with the public tests in it. Unlike otter's, it survives renaming the notebook."""
    public = [test for test in tests if test.question == question and not test.hidden]
    call = f"self_check(globals(), {', '.join(test.name for test in public)})"
    sources = "\n\n\n".join([*(test.source for test in public), call])
    return f"# Self-check for {question}: run this cell.\n{NOT_RUN}\n{sources}"


def write_all(out: Path, variant: int) -> None:
    """Write every handout and solution, or nothing if that would replace a different file."""
    files = {}
    for name in ASSIGNMENTS:
        assignment = build(name, variant)
        files[out / "handouts" / f"{name}.ipynb"] = nbformat.writes(assignment.handout).encode()
        files[out / "solutions" / f"{name}.ipynb"] = nbformat.writes(assignment.solution).encode()
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            raise ValueError(f"{path} is edited or of another variant: give another --out")
    for path, content in files.items():
        write(path, content)
