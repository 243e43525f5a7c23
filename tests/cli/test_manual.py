"""Tests that the manual's links lead somewhere, that its pages for users are short, and that its examples are true."""

import re
import shlex

import pytest

from helpers.paths import ROOT
from helpers.running import cudafault

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TASKS = re.findall(r"^\| [^|]+ \| `[^|]+ \| \[.+\]\((docs/.+)\) \|$", (ROOT / "README.md").read_text(), re.MULTILINE)
EXAMPLES = [
    example
    for page in PAGES
    for example in re.findall(r"^\$ cudafault (.*tests/data.*)\n((?:.*\n)+?)```", page.read_text(), re.MULTILINE)
]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text())
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [(str(to), at) for to, at in targets if not to.exists() or (at and at not in anchors(to))] == []


def test_each_tasks_page_fits_two_screens():
    lengths = {page: len((ROOT / page).read_text().splitlines()) for page in TASKS}
    assert len(lengths) == 10
    assert {page: lines for page, lines in lengths.items() if lines > 80} == {}


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_shows_what_its_command_prints(command, shown, debugger):
    printed = cudafault(*shlex.split(command), cwd=ROOT).stdout.splitlines()
    assert [line for line in shown.splitlines() if line.strip(" .") and line not in printed] == []
