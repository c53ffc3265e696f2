"""Ways for a test to use a chapter: its definitions alone, or its cells in a live kernel."""

import ast
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace

import nbformat
from nbclient import NotebookClient

from recontl_paper import runner
from recontl_paper.cells import code_cells


@cache
def definitions(name):
    """A chapter's imports, functions, classes and constants. Nothing is trained."""
    found = {"__name__": f"chapter_{name}", "study": SimpleNamespace(profile="smoke")}
    for line in (line for cell in code_cells(name) for line in ast.parse(cell).body):
        is_constant = isinstance(line, ast.Assign) and ast.unparse(line.targets[0]).isupper()
        kinds = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef
        if isinstance(line, kinds) or is_constant:
            try:
                exec(compile(ast.Module([line], []), name, "exec"), found)
            except NameError:
                if not is_constant:  # a constant may be made of results
                    raise
    return SimpleNamespace(**found)


class Reader:
    """Someone who has a chapter open."""

    def __init__(self, client, name):
        self.client, self.name = client, name
        self.restore()

    def restore(self):
        self.parameters, self.set_up, *self.rest = code_cells(self.name)

    def run(self, *sources):
        """The text that these cells show."""
        shown = []
        for source in sources:
            self.client.nb.cells[0] = cell = nbformat.v4.new_code_cell(source)
            self.client.execute_cell(cell, 0)
            for each in cell.outputs:
                shown += [each.get("text", ""), each.get("data", {}).get("text/markdown", "")]
        return " ".join(shown)

    def set(self, changes=""):
        self.run(f"{self.parameters}\nprofile = 'smoke'; seeds = 1\n{changes}")

    def place(self, text):
        """The number of the one cell after set-up that has this text."""
        (found,) = (k for k, cell in enumerate(self.rest) if text in cell)
        return found

    def edit(self, old, new):
        k = self.place(old)
        assert self.rest[k].count(old) == 1
        self.rest[k] = self.rest[k].replace(old, new)
        return k

    def run_all(self, changes=""):
        self.set(changes)
        return self.run(self.set_up, *self.rest)


@contextmanager
def new_kernel(folder):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()])
    place = {"metadata": {"path": folder}}
    client = NotebookClient(notebook, kernel_name="recontl", resources=place)
    with ExitStack() as later:
        with runner.own_kernel():
            later.enter_context(client.setup_kernel())
        yield client


@contextmanager
def reading(name, folder):
    with new_kernel(folder) as client:
        yield Reader(client, name)


#: Gives a kernel an empty namespace and a new folder. Its imports and its workers stay.
START_AGAIN = """
if "study" in globals():
    get_ipython().events.unregister("pre_run_cell", study._before_cell)
__import__("os").chdir({folder!r})
%reset -f
"""
