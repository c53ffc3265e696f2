"""Builds the site from the committed notebooks, figures and docs: `build.py OUT_DIR`.

The sources are gathered in the repository's own layout, so a link that works on GitHub works here.
"""

import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from sphinx.cmd.build import build_main

from recontl.edition.parameters import NOTEBOOKS, notebook_path
from recontl.edition.publish import with_tables

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FILES = {
    "Figure": {"PNG": "figures/{}.png", "PDF": "figures/{}.pdf"},
    "Table": {
        "CSV": "figures/tables/{}.csv",
        "Markdown": "figures/tables/{}.md",
        "LaTeX": "figures/tables/{}.tex",
    },
}


def entry(kind: str, name: str, caption: str) -> str:
    links = [f"{{download}}`{label} <{path.format(name)}>`" for label, path in FILES[kind].items()]
    return f"- **{kind} `{name}`** ({', '.join(links)}). {caption}"


def catalogue() -> str:
    """A page that lists every figure and table, from the captions in the notebooks' outputs."""
    lines = [
        "# Figures and tables\n",
        "Add `--redraw` to a command to draw from the published results, with no training.\n",
        "## From every run\n",
        entry("Table", "headline", "The target task of each application."),
        "- {download}`metrics.csv <figures/tables/metrics.csv>`. Every result, seed by seed.",
    ]
    for name in NOTEBOOKS:
        path = notebook_path(name)
        cells = nbformat.read(path, 4).cells
        outputs = (output for cell in cells for output in cell.get("outputs", []))
        shown = "\n".join(output.get("data", {}).get("text/markdown", "") for output in outputs)
        found = re.findall(r"^\*\*(Figure|Table) `(.+?)`\.\*\* (.*)", shown, re.MULTILINE)
        lines += [
            f"\n#{cells[0].source.splitlines()[0]}\n",
            f"Made by [`{path.name}`](notebooks/{path.name}), with `./run_all.sh {name}`.\n",
            *(entry(*each) for each in dict.fromkeys(found)),
        ]
    return "\n".join(lines) + "\n"


def build(out: str) -> int:
    with TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        for folder in ("docs", "notebooks", "figures"):
            shutil.copytree(
                ROOT / folder, source / folder, ignore=shutil.ignore_patterns("site", ".*")
            )
        front = with_tables((HERE / "index.md").read_text("utf-8"), ROOT / "figures" / "tables")
        (source / "index.md").write_text(front, "utf-8")
        (source / "catalogue.md").write_text(catalogue(), "utf-8")
        shutil.copy(HERE / "api.rst", source)
        options = ["--quiet", "--fail-on-warning", "-c", str(HERE), "-d", f"{scratch}/trees"]
        status = build_main([*options, str(source), f"{scratch}/build/html"])
        if not status:
            shutil.copytree(f"{scratch}/build/html", out, dirs_exist_ok=True)
            print(f"Open {Path(out, 'index.html')}")
    return status


if __name__ == "__main__":
    sys.exit(build(sys.argv[1]))
