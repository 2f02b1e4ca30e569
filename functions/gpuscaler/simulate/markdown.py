"""A summary as Markdown for a pull request. Users' text goes in code spans, where it is no link, mention or markup."""

import re
from collections.abc import Sequence

from gpuscaler.simulate.summary import Name, Summary, Table


def markdown(title: str, summary: Summary) -> str:
    blocks = [f"### Simulation of {_code(title)}", summary.about]
    if summary.failures is not None:
        blocks += [f"**Failed.** {failure}" for failure in summary.failures] or ["**Passed.** No limit is exceeded."]
    if summary.notes:
        blocks.append("\n".join(f"- {_code(note)}" for note in summary.notes))
    blocks.append(_table(summary.figures))
    for table in summary.details:
        blocks += [f"#### {table.title}" + (f" with {_code(table.run)}" if table.run else ""), _table(table)]
    return "\n\n".join(blocks)


def _table(table: Table) -> str:
    rule = [":--" if column in table.left else "--:" for column in range(len(table.head))]
    return "\n".join(map(_row, (table.head, rule, *table.rows)))


def _row(cells: Sequence[str]) -> str:
    shown = (
        _code(cell).replace("|", "\\|") if isinstance(cell, Name) and cell else cell.replace("  ", "&emsp;")
        for cell in cells
    )
    return f"| {' | '.join(shown)} |"


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
