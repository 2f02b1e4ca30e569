"""The enum of reasons and docs/reasons.md list the same codes."""

import re
from pathlib import Path

from gpuscaler.model.reason import Reason

PAGE = (Path(__file__).parents[2] / "docs" / "reasons.md").read_text()
DOCUMENTED = set(re.findall(r"`([A-Z][A-Za-z]*[a-z][A-Za-z]*)`", PAGE))
OTHERS_NAMES = {"MaxSize"}
"""Kubernetes' and AWS's own names that the page quotes."""


def test_every_reason_is_documented():
    assert sorted(set(Reason) - DOCUMENTED) == []


def test_every_documented_reason_exists():
    assert sorted(DOCUMENTED - set(Reason) - OTHERS_NAMES) == []
