"""Checks of a site's files that need no browser."""

import re
from urllib.parse import unquote


def broken_links(site):
    links = (
        (page, link) for page in site.rglob("*.html") for link in re.findall(r'href="([^"#:]+)["#]', page.read_text())
    )
    return [(page.name, link) for page, link in links if not (page.parent / unquote(link)).exists()]
