"""A real browser. With PEERFOLD_SCREENSHOTS set to a folder, the tests leave pictures there."""

import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the dashboard's tests need chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    page, errors, hosts = browser.new_page(viewport={"width": 1360, "height": 800}), [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda sent: hosts.add(sent.url.split("/")[2].rpartition("@")[2].partition(":")[0]))
    yield page
    page.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


@pytest.fixture
def keep(page):
    def screenshot(name):
        if folder := os.environ.get("PEERFOLD_SCREENSHOTS"):
            page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")
            page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)

    return screenshot
