"""Pages as headless Chromium has built them."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

import pytest
from playwright.sync_api import Browser, sync_playwright


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.links: list[str] = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("href", "src", "action")]

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data


@contextmanager
def chromium() -> Iterator[Browser]:
    """The machine's own Chromium, which can reach nothing but this machine."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Chromium (apt install chromium).")
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=offline) as browser:
        yield browser


_MEASURE = """() => {
  const lines = cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return Math.round(range.getBoundingClientRect().height / parseFloat(getComputedStyle(cell).lineHeight));
  };
  const texts = [...document.querySelectorAll("svg text")].map(text => [text, text.getBoundingClientRect()]);
  const cross = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  const outside = ([text, box]) => {
    const card = text.closest(".card").getBoundingClientRect();
    return box.left < card.left || box.right > card.right;
  };
  return {
    "is wider than the screen": document.documentElement.scrollWidth > innerWidth,
    "has a cell of over six lines": [...document.querySelectorAll("td")].some(cell => lines(cell) > 6),
    "has chart text under 11 px": texts.some(([, box]) => box.height < 11),
    "has chart text over other text": texts.some(([a, one]) => texts.some(([b, other]) => a != b && cross(one, other))),
    "has chart text that is cut off": texts.some(outside),
  };
}"""


def open_page(browser: Browser, url: str, **options) -> Page:
    """Open it at a phone's width and a desktop's, and check that it can be read at both.

    With FRESHREC_TEST_SCREENSHOTS set to a folder, it saves a picture of each there.
    """
    for width in (390, 1280):
        with browser.new_page(viewport={"width": width, "height": 800}, **options) as tab:
            tab.goto(url)
            if folder := os.environ.get("FRESHREC_TEST_SCREENSHOTS"):
                name = re.sub(r"\W+", "-", url.rpartition("/")[2] or "home")[:30]
                tab.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
            assert not [fault for fault, found in tab.evaluate(_MEASURE).items() if found], (url, width)
            html = tab.content()
    return Page(html)
