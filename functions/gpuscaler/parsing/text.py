"""Turns bytes into text, whichever editor or shell saved them."""

import gzip
import io
import re
import zlib

from charset_normalizer import from_bytes

from gpuscaler.errors import InputError

MAX_DEPTH = 100
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_GZIP = b"\x1f\x8b"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def decode(data: bytes, limit: int) -> str:
    """Decode text that may be gzipped. Raise InputError if it unpacks to more than `limit` bytes."""
    if data.startswith(_GZIP):
        data = _gunzip(data, limit)
    if len(data) > limit:
        raise InputError(f"it is larger than the limit of {limit // 1024:,} KiB")
    # An empty sample turns off the scoring of text as prose, which takes some short, valid UTF-8 for another encoding.
    match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(
            "it is not text, or it is UTF-16 that is cut short or has no byte order mark; save it as UTF-8"
        )
    # Joining files with cat leaves a byte order mark at the start of each.
    return text.replace("\ufeff", "")


def one_line(text: str, limit: int = 300) -> str:
    """Shorten untrusted text to one line without control characters, safe to quote in a message or on a terminal."""
    line = _CONTROL.sub("?", " ".join(text[: limit * 4].split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _gunzip(data: bytes, limit: int) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            return file.read(limit + 1)
    except EOFError:
        raise InputError("its gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"its gzip data is damaged ({error})") from None
