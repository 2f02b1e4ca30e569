"""Runs a scenario and prints its timeline, its cost and its waits."""

import logging
from datetime import timedelta
from pathlib import Path

from gpuscaler.cli.plan_tables import make_console, print_table
from gpuscaler.log import logger
from gpuscaler.model.formatting import abbreviate, dollars, duration, hourly, pluralize
from gpuscaler.parsing.text import one_line
from gpuscaler.sim.scenario import Replayed, replay
from gpuscaler.sim.scenario_files import read_settings_file


def print_replay(folder: Path, config: Path | None) -> bool:
    """Print the scenario's timeline. Return True if all of its expectations held.

    With `config`, it runs under those settings, and the figures of its own settings are printed for comparison.
    """
    logger.setLevel(logging.CRITICAL)
    result, console = replay(folder, read_settings_file(config) if config else None), make_console()
    runs = {"the scenario's": replay(folder), str(config): result} if config else {"the scenario's": result}
    console.print(one_line(result.scenario.about, 1000), end="\n\n")
    print_table(console, ("TIME", "WHO", "WHAT"), result.timeline())
    headers = ("SETTINGS", "LAUNCHED", "NODE-HOURS", "COST", "AT THE END", "MEAN WAIT", "LONGEST WAIT")
    print_table(console, headers, [(name, *_figures(run)) for name, run in runs.items()])
    launched = pluralize(sum(result.launched.values()), "node")
    running = pluralize(len(result.running), "pod")
    console.print(f"{running} running, {launched} launched, {pluralize(result.reconciles, 'reconcile')}.")
    if result.unmatched:
        console.print(one_line(f"The settings for {abbreviate(result.unmatched, 10)} match no group of this world."))
    for failure in result.failures:
        console.print(f"NOT AS EXPECTED: {one_line(failure)}", style="red")
    return not result.failures


def _figures(run: Replayed) -> tuple[str, ...]:
    spans, bill = [wait.span for wait in run.waits], run.bill
    return (
        str(sum(run.launched.values())),
        f"{bill.node_hours:.2f}",
        dollars(bill.dollars) + (f", and {abbreviate(bill.unpriced)} at an unknown price" if bill.unpriced else ""),
        hourly(bill.hourly_at_end),
        duration(sum(spans, timedelta()) / len(spans)) if spans else "-",
        duration(spans[0]) if spans else "-",
    )
