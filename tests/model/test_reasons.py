"""The enum of reasons and the docs list the same codes."""

import re
from pathlib import Path

from gpuscaler.model.reason import Reason

DOCS = Path(__file__).parents[2] / "docs"
TOPIC_PAGES = ("scaling-down.md", "troubleshooting.md")
"""docs/reasons.md leaves to these pages why a node is kept and why one is unusable."""
OTHERS_NAMES = {"MaxSize"}
"""Kubernetes' and AWS's own names that the pages quote."""


def codes(text):
    return set(re.findall(r"`([A-Z][A-Za-z]*[a-z][A-Za-z]*)`", text))


REFERENCE = codes((DOCS / "reasons.md").read_text())
TOPICS = "\n".join((DOCS / page).read_text() for page in TOPIC_PAGES)


def test_every_reason_is_documented():
    assert sorted({reason.value for reason in Reason} - REFERENCE - codes(TOPICS)) == []


def test_every_documented_reason_exists():
    first_column = " ".join(re.findall(r"(?m)^\| ([^|]*)", TOPICS))

    assert sorted((REFERENCE | codes(first_column)) - set(Reason) - OTHERS_NAMES) == []
