import pytest

from tests.conftest import Workspace
from tests.support.browser import chromium, open_file


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """`shared()` gives a workspace for a run that several tests read."""
    return lambda: Workspace(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. It must fit the screen, and nothing may fail or be fetched. A picture is left in `tmp_path`."""
    pages = []

    def show(path, **options):
        pages.append(open_file(browser, path, **options))
        return pages[-1]

    yield show
    for page in pages:
        width = page.viewport_size["width"]
        page.screenshot(path=tmp_path / f"{width}.png")
        assert page.evaluate("document.documentElement.scrollWidth") <= width and page.incidents == []
        page.close()
