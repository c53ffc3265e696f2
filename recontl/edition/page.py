"""What a notebook shows: prose, code, and figures and tables that are saved as they appear."""

import inspect
import textwrap
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Image, Markdown, display

from recontl import plots
from recontl.edition import tables
from recontl.files import write


class Page:
    """Files are named `notebook-name`. A `warning` is put on every figure and table."""

    def __init__(self, notebook: str, out: Path, warning: str) -> None:
        self.notebook, self.out, self.warning = notebook, out, warning
        self._reserved: dict[str, Any] = {}
        plots.use_style()

    def say(self, text: str) -> None:
        """Prose with computed numbers."""
        display(Markdown(inspect.cleandoc(text)))

    def show_code(self, *objects: Any) -> None:
        """The package's own source, so that the text cannot drift from what runs."""
        source = "\n\n".join(textwrap.dedent(inspect.getsource(each)) for each in objects)
        display(Markdown(f"```python\n{source}```"))

    def figure(self, name: str, caption: str) -> None:
        """Save the current figure as PNG and PDF, and show it with its caption."""
        figure, name = plt.gcf(), f"{self.notebook}-{name}"
        if self.warning:
            figure.supxlabel(self.warning, color="#B00020", size=9, wrap=True)
        files = {"png": BytesIO(), "pdf": BytesIO()}
        figure.savefig(files["png"], format="png", dpi=130, metadata={"Software": None})
        figure.savefig(files["pdf"], format="pdf", dpi=200, metadata={"CreationDate": None})
        plt.close(figure)
        for suffix, file in files.items():
            write(self.out / "figures" / f"{name}.{suffix}", file.getvalue())
        caption = " ".join(caption.split())
        display(Image(files["png"].getvalue(), alt=caption))
        display(Markdown(f"**Figure `{name}`.** {caption}"))

    def table(self, name: str, table: pd.DataFrame, caption: str) -> None:
        """Save a table as CSV, Markdown and LaTeX, and show it with its caption."""
        name = f"{self.notebook}-{name}"
        table = table.reset_index(drop=not any(table.index.names))
        tables.save_table(table, self.out / "figures", name)
        caption = " ".join(f"{caption} {self.warning}".split())
        shown = Markdown(f"**Table `{name}`.** {caption}\n\n{tables.markdown(table)}")
        display(shown)
        if name in self._reserved:
            self._reserved[name].update(shown)

    def reserve(self, name: str) -> None:
        """Keep a place here for a table that a later cell computes."""
        note = Markdown("*A table appears here once the notebook has run to its end.*")
        self._reserved[f"{self.notebook}-{name}"] = display(note, display_id=True)
