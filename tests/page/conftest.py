import itertools
import os

import pytest

from tests.page.chromium import NoBrowser, chromium


# Playwright keeps an asyncio loop running, which other folders' tests must not find.
@pytest.fixture(scope="module")
def browser():
    try:
        with chromium() as browser:
            yield browser
    except NoBrowser as error:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(f"CI never skips the browser tests: {error}", pytrace=False)
        pytest.skip(f"browser test: {error}")


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a file. The test fails if the page logs anything or makes a request."""
    context = browser.new_context(viewport={"width": 1400, "height": 900}, offline=True)
    context.set_default_timeout(20_000)
    complaints, numbers = [], itertools.count()

    def show(text, color_scheme="light"):
        file = tmp_path / f"{next(numbers)}.html"
        file.write_text(text, encoding="utf-8")
        page = context.new_page()
        page.emulate_media(color_scheme=color_scheme)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda sent: sent.url == file.as_uri() or complaints.append(sent.url))
        page.goto(file.as_uri())
        return page

    yield show
    context.close()
    assert complaints == []
