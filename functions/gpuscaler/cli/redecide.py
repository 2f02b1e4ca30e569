"""A folder of recordings decided again, for people."""

from pathlib import Path

from gpuscaler.cli.plan_tables import make_console, print_table
from gpuscaler.model.settings import Settings
from gpuscaler.model.words import counted
from gpuscaler.reconcile.redecide import differences, recordings_in
from gpuscaler.wire.fields import parts, stamp, text


def print_differences(folder: Path, settings: Settings | None) -> bool:
    """Returns whether every decision is the same."""
    console, rows, total, changed = make_console(), [], 0, 0
    for recording in recordings_in(folder):
        time, found = stamp(recording.snapshot.now), differences(recording, settings)
        same = [("same", text(action, "message")) for action in parts(recording.plan, "actions")]
        rows += [(time, *row) for row in found or same]
        total, changed = total + 1, changed + bool(found)
    print_table(console, ("TIME", "WHEN", "DECISION"), rows)
    console.print(f"{counted(total, 'recording')}, {changed} decided differently.")
    return not changed
