"""Check that the links of the docs resolve, that every reason code is documented, and that the README is true."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from gpuscaler.cli.main import app
from gpuscaler.model.reason import Reason

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    spans = [span for block in parse(page) for span in block.children or ()]
    return [span.attrs.get("href") or span.attrs["src"] for span in spans if span.type in ("link_open", "image")]


def anchors(page):
    """Return the anchor that GitHub gives each heading of the page."""
    blocks = parse(page)
    headings = [blocks[index + 1].content for index, block in enumerate(blocks) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or url.fragment in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_a_missing_file_image_or_anchor_is_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A node's `taint`\n\n[a](#a-nodes-taint) [b](page.md#gone) [c](gone.md) ![d](gone.png)")

    assert [link for link in links(page) if not resolves(page, link)] == ["page.md#gone", "gone.md", "gone.png"]


def test_the_page_of_reasons_names_every_reason():
    page = (ROOT / "docs/reasons.md").read_text(encoding="utf-8")

    assert [reason.value for reason in Reason if f"`{reason}`" not in page] == []


def test_the_readme_quotes_what_the_demo_prints():
    quoted = next(block.content for block in parse(ROOT / "README.md") if "is unschedulable" in block.content)

    printed = CliRunner().invoke(app, ["replay", str(ROOT / "events/late-plugin")]).stdout

    assert [line for line in quoted.splitlines() if line not in printed] == []
