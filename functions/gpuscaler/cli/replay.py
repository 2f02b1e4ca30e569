"""Runs a scenario and prints its timeline."""

import logging
import warnings
from pathlib import Path

from gpuscaler.cli.plan_tables import make_console, print_table
from gpuscaler.errors import InputError
from gpuscaler.log import logger
from gpuscaler.model.formatting import pluralize
from gpuscaler.offline.recording import SUFFIX
from gpuscaler.parsing.text import one_line
from gpuscaler.sim.scenario import FILE, replay


def print_replay(folder: Path) -> bool:
    """Print the scenario's timeline. Return True if all of its expectations held."""
    if not (folder / FILE).exists():
        raise InputError(
            f"{folder}: replay takes a folder with a {FILE}, or with recordings still packed as *{SUFFIX}; "
            "plan takes a single recording"
        )
    logger.setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="moto")
    result, console = replay(folder), make_console()
    console.print(one_line(result.scenario.about, 1000), end="\n\n")
    rows = []
    for entry in result.entries:
        minutes, seconds = divmod(int((entry.at - result.scenario.start).total_seconds()), 60)
        rows.append((f"{minutes}:{seconds:02}", entry.actor, entry.text))
    print_table(console, ("TIME", "WHO", "WHAT"), rows)
    launched = pluralize(sum(result.launched.values()), "node")
    running = pluralize(len(result.running), "pod")
    console.print(f"{running} running, {launched} launched, {pluralize(result.reconciles, 'reconcile')}.")
    for failure in result.failures:
        console.print(f"NOT AS EXPECTED: {one_line(failure)}", style="red")
    return not result.failures
