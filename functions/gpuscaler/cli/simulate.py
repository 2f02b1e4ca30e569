"""`gpuscaler simulate`: one run for each settings file, side by side."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID
from rich.table import Table
from rich.text import Text

from gpuscaler.cli.inputs import read_settings
from gpuscaler.errors import InputError
from gpuscaler.model.formatting import parse_duration, pluralize
from gpuscaler.offline.dump import read_bytes
from gpuscaler.parsing.text import one_line
from gpuscaler.simulate.offers import DEFAULT_TYPES, offers_of
from gpuscaler.simulate.outcome import figures
from gpuscaler.simulate.report import report
from gpuscaler.simulate.scaler import Scaler
from gpuscaler.simulate.workload import MAX_TRACE_BYTES, Job, read_trace, within
from gpuscaler.simulate.world import Conditions, TraceWorld


def read_conditions(slices: int, boot: str, plugin: str, shortage: float, spot_loss: float, seed: int) -> Conditions:
    return Conditions(slices, _seconds("--boot", boot), _seconds("--plugin", plugin), shortage, spot_loss, seed)


def read_jobs(trace: Path, days: str | None) -> list[Job]:
    """Read the jobs of a trace file, cut to the days that --days names."""
    span = re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", days or "")
    if days is not None and not span:
        raise InputError("--days should be a day or a range of days, such as 3 or 116-149")
    try:
        jobs = read_trace(read_bytes(trace, MAX_TRACE_BYTES))
        return within(jobs, int(span[1]), int(span[2] or span[1])) if span else jobs
    except InputError as error:
        raise InputError(f"{trace}: {error}") from None


def print_simulation(
    trace: Path, days: str | None, configs: Sequence[Path], types: str | None, given: Conditions, html: Path | None
) -> None:
    """Run the trace once for each settings file, print the figures, and write the report if one is asked for."""
    jobs = read_jobs(trace, days)
    offers = offers_of(
        re.split(r"[,\s]+", types.strip()) if types else DEFAULT_TYPES, given.slices, given.spot_loss > 0
    )
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise InputError(f"{html}: --report should name a file in a folder that exists")
    if html and html.resolve() in [path.resolve() for path in (trace, *configs)]:
        raise InputError(f"{html}: the report would overwrite an input")
    runs, scalers = {}, {}
    for config in configs or (None,):
        name, settings = one_line(str(config or "defaults")), read_settings(config)
        runs[name] = world = TraceWorld(jobs, offers, given)
        if not world.pods:
            raise InputError(f"{trace}: no job fits any of the instance types; name larger ones with --types")
        try:
            scalers[name] = Scaler(world, settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        for name, world in runs.items():
            world.run(scalers[name], _advancing(bar, bar.add_task(escape(name), total=len(world.pods))))
    about = (
        f"{pluralize(len(jobs), 'GPU job')} on {pluralize(len(offers), 'instance type')} at list prices, "
        f"{pluralize(given.slices, 'slice')} a GPU. Boot {given.boot:g}s, plugin {given.plugin:g}s, "
        f"shortage {given.shortage:g}, spot loss {given.spot_loss:g}, seed {given.seed}."
    )
    columns = [figures(world) for world in runs.values()]
    table = Table("", box=None, pad_edge=False)
    for name in runs:
        table.add_column(Text(name), justify="right", overflow="fold")
    for row in columns[0]:
        table.add_row(row, *(column[row] for column in columns))
    Console(highlight=False).print(about, table)
    if html:
        try:
            html.write_text(report(one_line(trace.name), about, runs), encoding="utf-8")
        except OSError as error:
            raise InputError(f"{html}: {error.strerror}") from None


def _advancing(bar: Progress, task: TaskID) -> Callable[[int], None]:
    return lambda finished: bar.update(task, completed=finished)


def _seconds(flag: str, text: str) -> float:
    try:
        return parse_duration(text).total_seconds()
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
