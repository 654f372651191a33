import re
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tests.support.needs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    tokens = parse(page)
    headings = (tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open")
    titles = ("".join(part.content for part in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Yield the file and the anchor of each relative link or image."""
    for token in parse(page):
        for part in token.children or []:
            address = part.attrs.get("href") or part.attrs.get("src")
            if address and not (url := urlsplit(address)).scheme:
                yield (page.parent / unquote(url.path)).resolve() if url.path else page, unquote(url.fragment)


def test_every_relative_link_and_anchor_resolves():
    known = {page: anchors(page) for page in PAGES}
    found = [(page, file, anchor) for page in PAGES for file, anchor in links(page)]
    broken = [
        f"{page.relative_to(ROOT)} links to {file}#{anchor}"
        for page, file, anchor in found
        if not file.exists() or (anchor and anchor not in known.get(file, ()))
    ]
    assert found
    assert broken == []


def test_the_index_lists_every_page_of_the_manual():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {file for file, _ in links(index)} == {index}
