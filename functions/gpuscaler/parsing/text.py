"""Turns bytes into text, whichever editor or shell saved them."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator

from gpuscaler.errors import InputError

MAX_GZIP_RATIO = 400
"""Only a few bytes repeated pack this well. A list of identical pods stays below it."""
MAX_DEPTH = 100
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_GZIP = b"\x1f\x8b"
_CHUNK_BYTES = 2**16
_SMALL_BYTES = 32 * 2**20
_WHITESPACE = re.compile(r"\s+")


def decode(data: bytes, limit: int) -> str:
    """Decode text that may be gzipped. Raise InputError if it unpacks to more than `limit` bytes."""
    if data.startswith(_GZIP):
        data = _gunzip(data, limit)
    if len(data) > limit:
        raise InputError(f"it is larger than the limit of {limit // 1024:,} KiB")
    if data.isascii() and b"\0" not in data:
        return data.decode()
    from charset_normalizer import from_bytes  # A cold start reads only ASCII, as a rule.

    # An empty sample turns off the scoring of text as prose, which takes some short, valid UTF-8 for another encoding.
    match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(
            "it is not text, or it is UTF-16 that is cut short or has no byte order mark; save it as UTF-8"
        )
    # Joining files with cat leaves a byte order mark at the start of each.
    return text.replace("\ufeff", "")


def one_line(text: str, limit: int = 300) -> str:
    """Shorten untrusted text to one line of printable characters, safe to quote in a message or on a terminal.

    Runs of plain spaces are kept, since they can be part of a name in a suggested command.
    """
    line = text[: limit * 4].strip()
    if not line.isprintable():
        line = _WHITESPACE.sub(lambda run: " " if run[0].strip(" ") else run[0], line)
        line = "".join(character if character.isprintable() else "?" for character in line)
    return line if len(line) <= limit else line[: limit - 3] + "..."


def repeated_key(key: str) -> str:
    """Describe a repeated key. Only a plain name is quoted, since `token:VALUE` with no space is a key too."""
    return f"the key {key!r} appears twice" if re.fullmatch(r"[\w ./*?<-]{0,64}", key) else "a key appears twice"


def chunks(file: io.BufferedIOBase, limit: int) -> Iterator[bytes]:
    """Yield a stream's bytes until they pass the limit. One large read would reserve memory for the whole limit."""
    while limit >= 0 and (chunk := file.read(_CHUNK_BYTES)):
        limit -= len(chunk)
        yield chunk


def _gunzip(data: bytes, limit: int) -> bytes:
    """Unpack gzip data, after measuring it in constant memory."""
    most = min(limit, max(_SMALL_BYTES, MAX_GZIP_RATIO * len(data)))
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            if sum(map(len, chunks(file, most))) > most:
                bound = f"{limit // 1024:,} KiB" if most == limit else f"{MAX_GZIP_RATIO} times its packed size"
                raise InputError(f"its gzip data is larger than the limit of {bound} when unpacked")
            file.seek(0)
            return b"".join(chunks(file, most))
    except EOFError:
        raise InputError("its gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"its gzip data is damaged ({error})") from None
