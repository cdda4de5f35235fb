# SPDX-License-Identifier: BSD-3-Clause
"""The links of the README and the manual."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
README = REPOSITORY / "README.md"
PAGES = sorted((REPOSITORY / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """(file, anchor) for each link that stays in the repository."""
    found = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose(page))
    return [(page.parent / file if file else page, anchor) for file, anchor in found]


def test_every_link_resolves():
    for page in (README, *PAGES):
        for file, anchor in links(page):
            assert file.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(file), f"{page.name}: {file.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert PAGES and set(PAGES) <= {file for file, _ in links(README)}
