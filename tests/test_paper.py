"""The paper's text, the checks of it, the PDF and the LaTeX tables."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import findings
import manuscript as ms
import nbformat
import pandas as pd
import paper_checks as checks
import pdf
import pytest
import yaml
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from pypdf import PdfReader

ROOT = Path(__file__).resolve().parents[1]
pytestmark = pytest.mark.xdist_group("paper")  # so that it is typeset once

CHAPTER = "notebooks/2-mnist.ipynb"
SOUND = r"""# Digits

In [chapter 2](2-mnist.ipynb#digits), [Figure 2.1](#cat) and [Table 2.1](#table-dog) show $x$ of
equation (2.1), which costs \$5 or `$HOME` ([Le, 2018](../docs/references.md#le-2018)).

$$
x = \alpha \tag{2.1}
$$

![A cat on a mat](data:image/png;base64,AAAA)

<a id="cat"></a>**Figure 2.1.** A cat.

<a id="table-dog"></a>**Table 2.1.** A dog.

| legs |
|---|
| 4 |
"""


def faults(chapter):
    pages = {CHAPTER: chapter, ms.REFERENCES: '<a id="le-2018"></a>Le (2018).'}
    return [fault for check in checks.CHECKS for fault in check(pages)]


@pytest.fixture(scope="module")
def pages():
    return checks.pages()


@pytest.mark.parametrize("check", checks.CHECKS)
def test_the_paper_and_the_manual_have_no_fault(check, pages):
    assert list(check(pages)) == []


def test_a_sound_chapter_has_no_fault():
    assert faults(SOUND) == []


@pytest.mark.parametrize(
    ("right", "wrong", "reported"),
    [
        ("show $x$", "show $$x$$", "stray mathematics"),
        ("show $x$", r"show \alpha", "stray mathematics"),
        ("A cat on a mat", "", "alternative text"),
        ("A cat on a mat", "3f9a1c.png", "alternative text"),
        ("2-mnist.ipynb#digits", "2-mnist.ipynb#letters", "is broken"),
        ("../docs/references.md", "references.md", "is broken"),
        ("[chapter 2]", "[chapter 3]", "chapter 3 links to"),
        ("[Figure 2.1]", "[Figure 2.2]", "Figure 2.2 links to Figure 2.1"),
        ("[Figure 2.1](#cat)", "[Figure 2.1](#table-dog)", "links to Table 2.1"),
        ("[Figure 2.1](#cat)", "Figure 2.1", "is not a link"),
        ("[Table 2.1](#table-dog)", "it", "never cites Table 2.1"),
        ("Table 2.1", "Table 2.2", "tables are numbered 2.2"),
        ("Figure 2.1", "Figure 3.1", "figures are numbered 3.1"),
        ('<a id="cat"></a>', "", "a caption has no anchor"),
        ("equation (2.1)", "equations (2.1) and (2.2)", "no equation (2.2)"),
        (r" \tag{2.1}", "", "has no number"),
        ("#le-2018", "", "nothing cites le-2018"),
    ],
)
def test_the_checks_find_a_planted_fault(right, wrong, reported):
    assert any(reported in fault for fault in faults(SOUND.replace(right, wrong)))


def test_numbers_come_from_the_results_and_a_false_lead_is_refused():
    values = {"a": [5.0, 7.0, 9.0], "b": [4.0, 5.9, 8.1], "c": [6.0, 5.0, 8.0]}
    rows = [("fast", name, *each) for name in values for each in enumerate(values[name])]
    metrics = pd.DataFrame(
        [("paper", "a", 0, 99.0), *rows], columns=["profile", "method", "seed", "value"]
    ).assign(experiment="e", task="target", metric="x")
    text = '{{ mean("e", "a", "x") }}, {{ lead("e", "a", "b", "x", 2) }}'
    assert findings.fill(text, metrics) == "7.0, 1.00 ± 0.25"  # 4.303 · 0.1 / √3
    with pytest.raises(ValueError, match="a is not above c"):
        findings.fill('{{ lead("e", "a", "c", "x") }}', metrics)


def test_no_measured_number_is_typed_into_the_front_matter():
    for path in ROOT.glob("paper/*.md"):
        prose = re.sub(
            r"\{\{.*?\}\}|\[[^]]*\]\(\S+\)|CC BY\S* \S+",
            "",
            path.read_text("utf-8"),
            flags=re.DOTALL,
        )
        assert not re.search(r"\d\.\d|\d ?±", prose), path.name


def test_print_drops_code_and_exercises_but_no_numbered_table(tmp_path):
    def shown(text, **cell):
        output = new_output("display_data", {"text/markdown": text})
        return new_code_cell("train()", outputs=[output], **cell)

    table = SOUND[SOUND.index('<a id="table-dog">') :]
    cells = [
        new_markdown_cell("# Digits"),
        shown("```python\n## not a heading\ndef loss(): ...\n```"),
        shown("Computed."),
        shown("Try it.", metadata={"tags": ["notebook-only"]}),
        new_markdown_cell("## One seed by hand\n\nEdit this."),
        shown(table),
        new_markdown_cell("## Results\n\n## Exercises\n\nThink."),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "a.ipynb")
    printed = ms.read("a.ipynb", printed=True, root=tmp_path)
    assert printed.split() == f"# Digits Computed. {table} ## Results".split()
    whole = ms.read("a.ipynb", root=tmp_path)
    assert all(part in whole for part in ("train()", "def loss", "Try it.", "Edit this.", "Think."))


@pytest.fixture(scope="module")
def article(tmp_path_factory):
    path = tmp_path_factory.mktemp("article") / "paper.pdf"
    pdf.main(path)
    return path


def test_the_article_has_every_part_and_no_code(article, pages):
    reader = PdfReader(article)
    text = " ".join(" ".join(page.extract_text() for page in reader.pages).split())
    sections = [entry.title for entry in reader.outline if not isinstance(entry, list)]
    assert len(sections) == len(ms.PAPER) + 2  # and the side studies, and the further figures
    assert "Abstract" in text
    for page in ms.PAPER:
        for kind, match in ms.numbered(pages[page]):
            assert f"{kind} {match['number']}." in text
    assert not re.findall(
        r".{,30}(?:\$|\\[a-z]{2}|\]\(|\{\{|<a |def \w+\(|import torch).{,30}", text
    )


def test_the_article_can_be_read_in_one_sitting(article):
    reader = PdfReader(article)
    main_text = " ".join(" ".join(page.extract_text() for page in reader.pages[:20]).split())
    last_words = (ROOT / "paper/conclusion.md").read_text("utf-8").split()[-6:]
    assert " ".join(last_words) in main_text.rpartition("Code and data")[2]
    assert len(reader.pages) <= 36
    moved = [each.title.partition(" ")[2] for each in reader.outline[-2]]
    assert moved == list(pdf.SIDE_STUDIES)


def test_figures_and_tables_come_in_order_in_a_dated_article(article):
    captions = []  # each one's page, height and number, from the type that it is set in

    def note(text, matrix, text_matrix, font, size):
        found = re.match(r"(Figure|Table) (\d+(?:\.\d+)?)\.", text.strip())
        if found and "Bold" in font["/BaseFont"]:
            number = [int(part) for part in found[2].split(".")]
            captions.append((place, -matrix[5], found[1], [0, *number][-2:]))

    reader = PdfReader(article)
    texts = []
    for place, page in enumerate(reader.pages):  # noqa: B007
        texts.append(page.extract_text(visitor_text=note))
    start = max(k for k, text in enumerate(texts) if "Further figures and tables" in text)
    for kind in ("Figure", "Table"):
        found = [(page, number) for page, _, name, number in sorted(captions) if name == kind]
        assert len(found) > 15
        main = [number for page, number in found if page < start]
        appendix = [number for page, number in found if page >= start]
        assert main == sorted(main) and len(main) >= 3
        assert appendix == sorted(appendix) and len(appendix) > 10
    assert str(ms.citation()["date-released"].year) in reader.pages[0].extract_text()


def test_the_table_of_settings_has_the_papers_values():
    lines = findings.settings(ROOT / "results").splitlines()
    rows = {row[0]: row[1:] for row in (re.split(r" *\| *", x)[1:-1] for x in lines)}
    assert rows["α, the weight of the reconstruction loss"] == ["5", "5", "3", "4"]
    assert rows["Carrier (GHz)"] == ["", "", "50", ""]
    assert rows["`paper`, target: batch; rate"][2] == "100; 0.00002"


def test_the_repositorys_address_reaches_the_article(monkeypatch):
    given = ms.citation() | {"repository-code": "https://example.org/r"}
    monkeypatch.setattr(ms, "citation", lambda: given)
    monkeypatch.setattr(pdf.typst, "compile", lambda source, **options: source)
    assert pdf.typeset().count(b"https://example.org/r") >= 2  # the title page, and the end


def test_the_article_replaces_only_itself(article, tmp_path, monkeypatch):
    monkeypatch.setattr(pdf, "typeset", lambda: b"new")
    earlier, other = Path(shutil.copy(article, tmp_path)), tmp_path / "thesis.pdf"
    other.write_bytes(b"%PDF mine")
    pdf.main(earlier)
    with pytest.raises(SystemExit, match="left alone"):
        pdf.main(other)
    assert (earlier.read_bytes(), other.read_bytes()) == (b"new", b"%PDF mine")


def test_the_citation_has_the_packages_version():
    version = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"]
    assert f'\nversion = "{version}"\n' in (ROOT / "pyproject.toml").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex") and "CI" not in os.environ, reason="no pdflatex")
def test_the_latex_tables_compile_with_booktabs_alone(tmp_path):
    tables = sorted(shutil.copytree(ROOT / "figures/tables", tmp_path / "tables").glob("*.tex"))
    assert {path.stem for path in tables} == {path.stem for path in tmp_path.glob("tables/*.md")}
    lines = [r"\documentclass{article}\usepackage{booktabs}\tracinglostchars=3\begin{document}"]
    lines += [rf"\input{{tables/{path.name}}}\clearpage" for path in tables]
    (tmp_path / "all.tex").write_text("\n".join([*lines, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="latin-1")
    assert ran.returncode == 0, ran.stdout[-1500:]
    assert len(PdfReader(tmp_path / "all.pdf").pages) >= len(tables) > 0
