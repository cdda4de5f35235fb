# SPDX-License-Identifier: BSD-3-Clause
"""The links and the source paths in the README, the changelog and the manual."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
README = REPOSITORY / "README.md"
CHANGELOG = REPOSITORY / "CHANGELOG.md"
MANUAL = REPOSITORY / "docs"
PAGES = sorted(MANUAL.rglob("*.md"))
SOURCE_FOLDERS = "bpf|daemon|debian|docs|include|mk|nvme|packaging|scripts|tests|tools"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """(file, anchor) for each link that stays in the repository."""
    found = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def test_every_link_resolves():
    for page in (README, *PAGES):
        for file, anchor in links(page):
            assert file.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(file), f"{page.name}: {file.name}#{anchor}"


def test_links_survive_installation():
    """Only docs/ is installed as a tree. The changelog is installed elsewhere, by itself."""
    installed = {*PAGES, *MANUAL.glob("*/plots/*.svg")}
    for page in PAGES:
        assert [file for file, _ in links(page) if file not in installed] == [], page.name
    assert links(CHANGELOG) == []


def test_the_index_lists_every_page():
    index = MANUAL / "README.md"
    assert set(PAGES) == {index, *(file for file, _ in links(index))}


def test_every_source_path_exists():
    """A word in capitals, such as NAME, stands for any name. nvme/029 is a test of blktests."""
    pattern = rf"(?<![\w/.-])(?:{SOURCE_FOLDERS})/(?!\d)(?:[\w/.*-]*[\w*])?"
    paths = {
        (page.name, path)
        for page in (README, CHANGELOG, *PAGES)
        for path in re.findall(pattern, page.read_text())
    }
    missing = [
        (name, path)
        for name, path in sorted(paths)
        if not any(REPOSITORY.glob(re.sub("[A-Z]{2,}", "*", path)))
    ]
    assert paths and missing == []


def test_the_traced_functions_are_in_their_files():
    page = (MANUAL / "internals" / "architecture.md").read_text()
    steps = re.findall(r"^\| \d+ \| `(.*?)` \| (.*?) \|", page, re.MULTILINE)
    missing = [
        (file, name)
        for file, names in steps
        for name in re.findall(r"\w+", names)
        if not re.search(rf"^(\w.*)?\b{name}\(", (REPOSITORY / file).read_text(), re.MULTILINE)
    ]
    assert len(steps) > 20 and missing == []
