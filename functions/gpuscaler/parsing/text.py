"""Bytes to text, however an editor or a shell saved them."""

import codecs
import re
import zlib

from gpuscaler.errors import InputError

MAX_DEPTH = 100
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_GZIP = b"\x1f\x8b"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def decode(data: bytes, limit: int) -> str:
    """Unpack and decode at most `limit` bytes."""
    if data.startswith(_GZIP):
        data = _gunzip(data, limit)
    if len(data) > limit:
        raise InputError(f"it is larger than the limit of {limit // 1024:,} KiB")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding or error.reason == "unexpected end of data":
            raise InputError(f"it is cut short or damaged: byte {error.start} is not valid {error.encoding}") from None
        # A Windows code page. Names and amounts are ASCII in all of them, so only free text can be misread.
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError("it is not text, or it joins files of different encodings")
    # Joining files with cat leaves a byte order mark at each seam.
    return text.replace("\ufeff", "")


def one_line(text: str, limit: int = 300) -> str:
    """Someone else's text, made safe to quote in a message or on a terminal."""
    line = _CONTROL.sub("?", " ".join(text[: limit * 4].split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if data[0:3:2] == b"\0\0" else None


def _gunzip(data: bytes, limit: int) -> bytes:
    plain = bytearray()
    while data.startswith(_GZIP) and len(plain) <= limit:
        stream = zlib.decompressobj(wbits=31)
        try:
            plain += stream.decompress(data, limit + 1 - len(plain))
        except zlib.error as error:
            raise InputError(f"its gzip data is damaged ({error})") from None
        if not stream.eof and len(plain) <= limit:
            raise InputError("its gzip data is cut short")
        data = stream.unused_data
    return bytes(plain)
