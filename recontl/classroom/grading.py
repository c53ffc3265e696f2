"""A folder of submissions → one CSV of marks, and a page of feedback for each student."""

import csv
import io
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from joblib import cpu_count
from tqdm import tqdm

from recontl.classroom.handouts import Assignment, build
from recontl.classroom.submissions import Submission, read_folder
from recontl.classroom.supervisor import Limits, Run
from recontl.files import write


def grade_folder(name: str, variant: int, folder: Path, out: Path, limits: Limits) -> str:
    """Mark everything in the folder against the master's own key, and return a summary."""
    submissions, wanted = read_folder(folder), {(name, str(variant))}
    if not submissions:
        raise ValueError(f"there are no submissions in {folder}")
    for each in submissions:
        if not each.refusal and each.records != wanted:
            found = " and ".join(f"{a} variant {v}" for a, v in sorted(each.records))
            each.refusal = f"it records {found or 'no variant'}, not {name} variant {variant}"
    if all(each.refusal for each in submissions):
        first = max(submissions, key=lambda each: bool(each.records))
        raise ValueError(f"nothing can be marked. For example, {first.name!r}: {first.refusal}")
    out.mkdir(parents=True, exist_ok=True)

    assignment, cancelled = build(name, variant), threading.Event()
    tests = {test.name: test.source for test in assignment.key}
    runs = [Run(each.cells, {} if each.refusal else tests, limits) for each in submissions]
    with ThreadPoolExecutor(cpu_count(only_physical_cores=True)) as pool:
        try:
            done = pool.map(lambda run: run.finish((name, variant), cancelled), runs)
            list(tqdm(done, name, len(runs), disable=None))
        finally:
            cancelled.set()

    rows = []
    for number, (submission, run) in enumerate(zip(submissions, runs, strict=True), start=1):
        row, feedback = _report(assignment, submission, run)
        stem = re.sub(r"\W+", "-", submission.name.rsplit(".", 1)[0]).strip("-")[:60]
        page = f"feedback/{number:03d}-{stem}.txt"
        title = f"{_plain(submission.name)}\nAssignment {name}, variant {variant}\n"
        write(out / page, "\n".join([title, *map(_plain, feedback), ""]))
        rows.append({key: _as_text(value) for key, value in (row | {"feedback": page}).items()})
    table = io.StringIO()
    writer = csv.DictWriter(table, list(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    write(out / "marks.csv", table.getvalue().encode("utf-8-sig"))  # Excel needs the BOM
    marked = sum(not each.refusal for each in submissions)
    return f"Marked {marked} of {len(rows)} files. The marks and any reasons are in {out}/marks.csv"


def _report(assignment: Assignment, submission: Submission, run: Run) -> tuple[dict, list[str]]:
    """A submission's row, and the lines of its feedback."""
    points, lines = {}, []
    for question in dict.fromkeys(test.question for test in assignment.key):
        tests = [test for test in assignment.key if test.question == question]
        points[question] = sum(test.points for test in tests if run.failures.get(test.name) == "")
        lines.append(f"{question}: {points[question]:g} of {sum(t.points for t in tests):g}")
        problems = dict.fromkeys(run.failures.get(test.name) for test in tests)
        lines += [f"    {problem}" for problem in problems if problem]
    total = sum(points.values())
    marks: dict[str, Any] = points | {"code total": total}

    questions = {test.name: test.question for test in assignment.key}
    notes = [f"{questions.get(label, label)}: {note}" for label, note in run.notes.items()]
    notes = list(dict.fromkeys(submission.notes + notes))
    lines += ["", f"Code questions: {total:g} of {sum(t.points for t in assignment.key):g}."]
    lines += ["Your teacher marks the written questions.", "", *notes]
    if submission.refusal:  # no marks at all, which is not the same as zero
        marks, notes = dict.fromkeys(marks, ""), [submission.refusal]
        lines = [f"Not marked: {submission.refusal}."]
    row = {"file": submission.name, "status": "not marked" if submission.refusal else "marked"}
    blanks = {f"{question} (of {most})": "" for question, most in assignment.written.items()}
    return row | marks | blanks | {"notes": " | ".join(notes)[:2000]}, lines


def _plain(text: str) -> str:
    """Without line breaks, terminal escapes or bytes that are not text."""
    return "".join(character if character.isprintable() else " " for character in text)


def _as_text(value: Any) -> Any:
    """A spreadsheet would take text that starts with one of =+-@ for a formula."""
    return re.sub(r"^(?= *[=+\-@])", "'", _plain(value)) if isinstance(value, str) else value
