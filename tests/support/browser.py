"""A real Chromium that can reach no network."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "put chromium on the PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        try:
            yield browser
        finally:
            browser.close()


def open_file(browser, path, *, width=1200, height=800, **options):
    """The page's `incidents` are its errors, policy violations, dialogs and requests for anything else."""
    page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
    page.incidents = []
    page.on("pageerror", lambda error: page.incidents.append(str(error)))
    page.on("console", lambda message: page.incidents.append(message.text))
    page.on("dialog", lambda dialog: (page.incidents.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda request: request.url.partition("#")[0] == path.as_uri() or page.incidents.append(request.url)
    )
    page.goto(path.as_uri())
    return page
