"""Which node-template tags gpuscaler wrote.

One more tag holds a short digest of each key and value that is ours. It travels with the group into a saved dump,
and a tag whose value an operator edits becomes the operator's.
"""

import base64
from collections.abc import Mapping
from hashlib import sha256

from gpuscaler.model.well_known import OWN_TAGS_TAG, TEMPLATE_TAG

_VERSION = "1:"
_WIDTH = 5
"""A tag's value holds 256 characters, which is enough for all 50 tags."""


def mark_for(ours: Mapping[str, str]) -> str:
    """Return the value of the own-tags tag that records these tags as gpuscaler's."""
    return _VERSION + "".join(sorted(_digest(key, value) for key, value in ours.items()))


def own_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the node-template tags that gpuscaler wrote and that nobody has edited."""
    mark = tags.get(OWN_TAGS_TAG, "")
    if not mark.startswith(_VERSION):
        return {}
    digests = {mark[start : start + _WIDTH] for start in range(len(_VERSION), len(mark), _WIDTH)}
    return {
        key: value for key, value in tags.items() if key.startswith(TEMPLATE_TAG) and _digest(key, value) in digests
    }


def _digest(key: str, value: str) -> str:
    return base64.urlsafe_b64encode(sha256(f"{key}={value}".encode(errors="replace")).digest())[:_WIDTH].decode()
