"""Lays out text within a fixed width, whatever the names in it."""

import shlex
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells

from gpuscaler.parsing.text import one_line

WIDTH = 100
_GAP = "  "
_LONGEST = 2000


def clipped(text: str, width: int) -> str:
    """Cut the middle out of text that is too wide, since names differ at either end."""
    text = text[: len(text) - len(text.lstrip(" "))] + one_line(text, _LONGEST)
    if cell_len(text) <= width:
        return text
    half = (width - 3) // 2
    return f"{chop_cells(text, width - 3 - half)[0]}...{chop_cells(text[::-1], half)[0][::-1]}"


def table(rows: Sequence[Sequence[str]], figures: int) -> list[str]:
    """Align the rows, with the last `figures` columns to the right. The first column gives way if they are too wide."""
    widths = [max(cell_len(clipped(cell, WIDTH)) for cell in column) for column in zip(*rows, strict=True)]
    widths[0] = max(10, min(widths[0], WIDTH - sum(width + len(_GAP) for width in widths[1:])))

    def padded(cell: str, index: int) -> str:
        cell = clipped(cell, widths[index])
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index >= len(widths) - figures else cell + padding

    return [clipped(_GAP.join(map(padded, row, range(len(row)))), WIDTH).rstrip() for row in rows]


def wrapped(text: str, indent: int = 0, most: int = 2) -> list[str]:
    """Break the text between words into no more than `most` lines."""
    lines, width = [""], WIDTH - indent
    for word in (clipped(word, width) for word in one_line(text, _LONGEST).split()):
        if len(lines) < most and cell_len(f"{lines[-1]} {word}".strip()) > width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    return [" " * indent + clipped(line, width) for line in lines]


def command_lines(command: Sequence[str], indent: int) -> Iterator[str]:
    """Write a command that can be pasted. It is never cut: long lines continue after a backslash."""
    line, width = " " * (indent - 1), WIDTH - len(" \\")
    for word in (one_line(word, _LONGEST) for word in command):
        quoted = shlex.quote(word)
        if cell_len(f"{line} {quoted}") > width:
            yield f"{line} \\"
            line = " " * (indent + 1)
        line += " "
        if cell_len(line + quoted) <= width:
            line += quoted
            continue
        # The shell joins pieces that are quoted one by one, if no space stands between them.
        piece = ""
        for character in word:
            if cell_len(line + shlex.quote(piece + character)) > width:
                yield f"{line}{shlex.quote(piece)}\\"
                line, piece = "", ""
            piece += character
        line += shlex.quote(piece)
    yield line
