"""Checks and quotes URLs, which can hold a password."""

import re
from urllib.parse import urlsplit


def is_http_url(url: str) -> bool:
    """Return whether the URL is well formed. In one that is not, libraries take part of a password for the host."""
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0 and not re.search(r"[\s\\]", url.strip())
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and url.count("@") == parts.netloc.count("@")


def without_credentials(message: str) -> str:
    """Remove the user, the password and the query of the URLs in a message."""
    return re.sub(r"(://[^\s?]*)\?[^\s\"]*", r"\1", re.sub(r"(?s)://.*@", "://", message))
