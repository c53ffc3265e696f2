"""Typesets the paper as an article, with no code and no TeX: `pdf.py OUT_FILE`."""

import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

import manuscript as ms
import pypandoc
import typst

from recontl.files import write

TEMPLATE = Path(__file__).with_name("article.typ")
MARKDOWN = "gfm+tex_math_dollars+attributes+raw_attribute+smart-gfm_auto_identifiers-emoji"
#: The paragraph before a numbered equation, which stays on its page.
LEAD_IN = r'(?<=\n\n)(?:[^#$\n].*\n)+\n?<a id="equation-[\d-]+"></a>'
#: The figures and tables that the argument rests on. The others go in the appendix.
IN_MAIN_TEXT = {
    "table-headline",
    "method-diagram",
    "mnist-features",
    "claims-methods",
    "claims-alpha",
    "table-claims-verdicts",
    "ours-results",
    "wifi-map",
    "wifi-errors",
    "table-wifi-results",
}
#: The sections that the argument can do without. They go in an appendix too.
SIDE_STUDIES = (
    "Information, or only conditioning?",
    "Why it works: the linear case",
    "Tuning, away from the test data",
    "Where each gain comes from",
    "Other networks of links",
    "What each change is worth",
)
REPAIRS = {
    # Keep these on one line.
    r"\b(Figure|Table|[Cc]hapter|[Ee]quation)\s(?=[\d\[])(?![\d.]+\*)": "\\1\xa0",
    r" ± ": "\xa0±\xa0",
    r"(?<=\d,) (?=[−+]?[\d.]+\])": "\xa0",  # an interval, too
    r"(?<=\d) (?=(m|dBm?|Mbit)\b)": "\xa0",  # and a unit
    r"(?m)^(\| *\d+\.) ": "\\1\xa0",  # a numbered cell is not a list
    r"\\[Bb]igg?[lr]?\b": "",  # Typst sizes brackets itself
    r"\\;": r"\\ ",  # pandoc gives this space no width
}


def raw(code: str) -> str:
    """Typst that pandoc passes on as it is."""
    return f"\n\n```{{=typst}}\n{code}\n```\n\n"


def label(page: str, anchor: str = "") -> str:
    return f"{Path(page).stem}--{anchor}".removesuffix("--")


def convert(page: str, text: str, pages: dict[str, str]) -> str:
    """A page as Markdown whose figures, tables, equations and links call `article.typ`."""

    def figure(match: re.Match[str]) -> str:
        alt = json.dumps(match["alt"], ensure_ascii=False)
        drawn = f'image("/figures/{match["id"]}.pdf", alt: {alt})'
        start = f'#picture(<{match["id"]}>, "{match["number"]}", {drawn})['
        return raw(start) + match["caption"] + raw("]")

    def table(match: re.Match[str]) -> str:
        start = f'#tabular(<{match["id"]}>, "{match["number"]}")['
        return raw(start) + match["caption"] + raw("][") + match["rows"] + raw("]")

    def equation(match: re.Match[str]) -> str:
        if not (tag := re.search(ms.TAG, match["tex"])):
            return match[0]
        tex = " ".join(match["tex"].replace(tag[0], "").split())
        # Bars that hug their contents.
        tex = re.sub(r"(?<= )\|(.+?)\|", r"\\left|\1\\right|", tex)
        return raw(f'#numbered("{tag["number"]}")[') + f"$${tex}$$" + raw("]")

    def link(match: re.Match[str]) -> str:
        file, anchor = ms.resolve(page, match["address"])
        there = pages.get(file, "")
        if any(f'<a id="{anchor}">' in each for each in pages.values()):
            return f"[{match['words']}](#{anchor})"
        headings = [ms.slug(each["title"]) for each in ms.find(ms.HEADING, there)[1:]]
        goal = label(file, anchor if anchor in headings else "")
        return f"[{match['words']}](#{goal})" if there else match["words"]

    def heading(match: re.Match[str]) -> str:
        anchor = "" if match["level"] == "#" else ms.slug(match["title"])
        title = re.sub(r"^\d+\. ", "", match["title"])  # the template numbers the sections
        return f"{match['level']} {title} {{#{label(page, anchor)}}}"

    text = ms.rewrite(ms.LINK, link, text)
    for old, new in REPAIRS.items():
        text = re.sub(old, new, text)
    for pattern, change in [
        (LEAD_IN, lambda match: raw("#block(sticky: true)[") + match[0] + raw("#parbreak()]")),
        (ms.HEADING, heading),
        (ms.FIGURE, figure),
        (ms.TABLE, table),
        (ms.EQUATION, equation),
        (ms.ANCHOR, lambda match: f"`#place-mark(<{match['id']}>);`{{=typst}}"),
    ]:
        text = ms.rewrite(pattern, change, text)
    return text


def divide(text: str, number: str) -> tuple[str, str, str]:
    """What stays in the main text, the side studies, and the further figures and tables."""
    further = ""
    for _, match in ms.numbered(text):
        if match["id"] not in IN_MAIN_TEXT:
            text = text.replace(match[0], "")
            further += f"{match[0]}\n\n"

    main, studies, links = "", "", []
    for section in re.split(r"^(?=###? )", text, flags=re.MULTILINE):
        heading, _, body = section.partition("\n")
        title = heading.lstrip("# ")
        if title in SIDE_STUDIES:
            studies += f"## {title}\n\n*From chapter {number}.* {body.lstrip()}"
            links.append(f"[{title}](#{ms.slug(title)})")
        else:
            main += section
    if links:
        main += f"\n\n*More on this chapter in Appendix B:* {'; '.join(links)}.\n"
    return main, studies, further


def typeset() -> bytes:
    pages = {page: ms.link_equations(ms.read(page, printed=True)) for page in ms.PAPER}
    abstract = ms.read(ms.ABSTRACT).partition("\n")[2]  # the template sets its heading
    day = ms.citation()["date-released"]
    front = {
        "title": ms.TITLE,
        "subtitle": ms.SUBTITLE,
        "author": ms.AUTHOR,
        "version": version("recontl"),
        "repository": ms.citation()["repository-code"],
    }
    fields = ", ".join(f'{name}: "{value}"' for name, value in front.items())
    fields += f", date: datetime(year: {day.year}, month: {day.month}, day: {day.day})"
    parts = [raw(f"#show: article.with({fields}, abstract: [")]
    parts += [convert(ms.ABSTRACT, abstract, pages), raw("])")]
    studies = ["# Side studies\n\n"]
    further = ["# Further figures and tables\n\n"]
    for page, text in pages.items():
        opening = {ms.REFERENCES: "#references[", ms.DEVIATIONS: "#appendix(1)["}.get(page, "#[")
        if number := ms.chapter_number(page):
            opening = f"#chapter({number})["
        main, aside, shown = (convert(page, part, pages) for part in divide(text, number))
        parts += [raw(opening), main, raw("]")]
        studies.append(aside)
        further.append(shown)
    parts += [raw("#appendix(2)["), *studies, raw("]")]
    parts += [raw("#appendix(3)[#in-appendix.update(true)"), *further, raw("]")]
    options = ["--fail-if-warnings", "--wrap=none"]
    body = pypandoc.convert_text("".join(parts), "typst", MARKDOWN, extra_args=options)
    source = (TEMPLATE.read_text("utf-8") + body).encode("utf-8")
    return typst.compile(source, root=str(ms.ROOT), ignore_system_fonts=True)


def main(out: Path) -> None:
    if out.exists() and not (out.is_file() and ms.AUTHOR.encode("utf-8") in out.read_bytes()):
        sys.exit(f"{out} is not a copy of this article, so it was left alone. Name another file.")
    write(out, typeset())
    print(f"Open {out}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
