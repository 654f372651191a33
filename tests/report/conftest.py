import pytest
from playwright.sync_api import sync_playwright

from tests.support import needs


@pytest.fixture
def browser():
    path = needs.program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A page that fails its test on any console error, dialog or request beyond the disk."""
    opened, problems = browser.new_page(viewport={"width": 1440, "height": 2400}), []
    opened.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    opened.on("pageerror", lambda error: problems.append(str(error)))
    opened.on("dialog", lambda dialog: (problems.append("a script ran"), dialog.dismiss()))
    opened.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    yield opened
    assert problems == []
