"""`gpuscaler simulate`: one run for each settings file, side by side."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID
from rich.table import Table
from rich.text import Text

from gpuscaler.aws.groups import build_account
from gpuscaler.cli.inputs import read_settings
from gpuscaler.deploy.pool_preview import pool_replies
from gpuscaler.errors import InputError
from gpuscaler.model.formatting import abbreviate, parse_duration, pluralize
from gpuscaler.model.settings import Settings
from gpuscaler.offline.dump import input_name, read_bytes
from gpuscaler.parsing.text import one_line
from gpuscaler.simulate.limits import Limits, Rise
from gpuscaler.simulate.markdown import markdown
from gpuscaler.simulate.offers import DEFAULT_TYPES, EPOCH, Offer, default_offers, offers_from, offers_of
from gpuscaler.simulate.report import report
from gpuscaler.simulate.scaler import Scaler
from gpuscaler.simulate.summary import Summary, describe, summarize
from gpuscaler.simulate.trace import MAX_TRACE_BYTES, read_trace
from gpuscaler.simulate.workload import Job, Workload, within
from gpuscaler.simulate.world import Conditions, TraceWorld


def read_conditions(slices: int, boot: str, plugin: str, shortage: float, spot_loss: float, seed: int) -> Conditions:
    return Conditions(slices, _seconds("--boot", boot), _seconds("--plugin", plugin), shortage, spot_loss, seed)


def read_limits(cost: str | None, wait: str | None) -> Limits | None:
    """Read --max-cost-rise and --max-wait-rise. Return None if neither is given."""
    if cost is None and wait is None:
        return None
    cost_rise, wait_rise = _percentage(cost), _percentage(wait)
    if cost is not None and not cost_rise:
        raise InputError(f"--max-cost-rise: {one_line(cost, 40)!r} is not a percentage such as 5%")
    if wait is not None and not wait_rise:
        wait_rise = Rise(wait, amount=_seconds("--max-wait-rise takes a percentage such as 10%, or a time", wait))
    return Limits(cost_rise, wait_rise)


def read_workload(trace: Path, days: str | None) -> Workload:
    """Read the jobs of a trace file, cut to the days that --days names."""
    span = re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", days or "")
    if days is not None and not span:
        raise InputError("--days should be a day or a range of days, such as 3 or 116-149")
    try:
        workload = read_trace(read_bytes(trace, MAX_TRACE_BYTES))
        return within(workload, int(span[1]), int(span[2] or span[1])) if span else workload
    except InputError as error:
        raise InputError(f"{input_name(trace)}: {error}") from None


def print_simulation(
    trace: Path,
    days: str | None,
    configs: Sequence[Path],
    types: str | None,
    given: Conditions,
    html: Path | None,
    *,
    pools: bool = False,
    as_markdown: bool = False,
    limits: Limits | None = None,
) -> bool:
    """Run the trace once for each settings file, and print and report the figures. Return whether the limits hold."""
    if limits and (len(configs) != 2 or configs[0] == configs[1]):
        raise InputError("a limit on a rise compares two settings files; give --config OLD --config NEW")
    if pools and (types or not configs):
        raise InputError("--pools takes the groups from the pools of --config; give that, and leave out --types")
    if html:
        _check_report_path(html, [trace, *configs])
    workload = read_workload(trace, days)
    jobs, notes, given = workload.jobs, list(workload.notes), replace(given, origin=workload.origin or EPOCH)
    offers = [] if pools else _offers(jobs, types, given)
    runs, scalers = {}, {}
    for config in configs or (None,):
        name, settings = one_line(str(config or "defaults")), read_settings(config)
        if pools:
            offers, unused = _pool_offers(name, settings, given.slices)
            notes += [f"Left out: these groups of {name}: {abbreviate(unused)}."] if unused else []
        runs[name] = world = TraceWorld(jobs, offers, replace(given, slices=offers[0].slices))
        if not world.pods:
            where = f"the pools of {name}" if pools else "--types" if types else "the catalogue"
            raise InputError(
                f"{input_name(trace)}: no job fits any of the instance types in {where}; see {describe(jobs[0])}"
            )
        try:
            scalers[name] = Scaler(world, settings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        for name, world in runs.items():
            world.run(scalers[name], _advancing(bar, bar.add_task(escape(name), total=len(world.pods))))
    about = _about(workload, None if pools else offers, given, chosen=bool(types))
    summary = summarize(about, notes, runs, limits.failures(*runs.values()) if limits else None)
    if as_markdown:
        print(markdown(one_line(trace.name), summary))
    else:
        _print_tables(summary)
    if html:
        _write(html, report(one_line(trace.name), summary, runs))
    for failure in summary.failures or ():
        print(f"gpuscaler: {failure}", file=sys.stderr)
    return not summary.failures


def _offers(jobs: Sequence[Job], types: str | None, given: Conditions) -> list[Offer]:
    if types:
        return offers_of(re.split(r"[,\s]+", types.strip()), given.slices, given.spot_loss > 0)
    return default_offers(jobs, given.slices, given.spot_loss > 0)


def _about(workload: Workload, offers: Sequence[Offer] | None, given: Conditions, chosen: bool) -> str:
    """Describe the runs. `offers` is None for pools, and `chosen` says that the user named the types."""
    fleet = "the pools at list prices"
    if offers:
        fleet = f"{pluralize(len(offers), 'instance type')} at list prices, {pluralize(given.slices, 'slice')} a GPU"
    added = [] if chosen else [offer.type for offer in offers or () if offer.type not in DEFAULT_TYPES]
    return (
        f"{pluralize(len(workload.jobs), 'GPU job')} on {fleet}. "
        + (f"Added for these jobs: {', '.join(added)}. " if added else "")
        + f"Boot {given.boot:g}s, plugin {given.plugin:g}s, "
        f"shortage {given.shortage:g}, spot loss {given.spot_loss:g}, seed {given.seed}."
        + (f" Day 0 is {workload.origin:%Y-%m-%d} UTC." if workload.origin else "")
    )


def _write(html: Path, page: str) -> None:
    try:
        html.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{html}: {error.strerror}") from None


def _print_tables(summary: Summary) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(summary.about)
    for note in summary.notes:
        console.print(note, style="yellow")
    for each in (summary.figures, *summary.details):
        table = Table(box=None, pad_edge=False)
        for column, head in enumerate(each.head):
            table.add_column(Text(head), justify="left" if column in each.left else "right", overflow="fold")
        for row in each.rows:
            table.add_row(*map(Text, row))
        console.print()
        if each is not summary.figures:
            console.print(f"{each.title} with {each.run}" if each.run else each.title, style="bold")
        console.print(table)


def _check_report_path(html: Path, inputs: Sequence[Path]) -> None:
    if html.is_dir() or not html.parent.is_dir():
        raise InputError(f"{html}: --report should name a file in a folder that exists")
    if html.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"{html}: the report would overwrite an input")


def _pool_offers(file: str, settings: Settings, slices: int) -> tuple[list[Offer], list[str]]:
    """Return the pools' offers, and the groups that are none. A run has one size of device, which `slices` chooses."""
    try:
        groups = build_account(pool_replies(settings), {}).groups
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    offers = offers_from(groups)
    if not (counts := sorted({offer.slices for offer in offers})):
        raise InputError(f"{file}: no pool in scale mode has a type with whole GPUs, a driver and a list price")
    if slices == 1 and len(counts) == 1:
        slices = counts[0]
    if slices not in counts:
        raise InputError(f"{file}: --slices should be that of one of its pools: {', '.join(map(str, counts))}")
    used = [offer for offer in offers if offer.slices == slices]
    share = f"{len(used)} of its pools' {len(groups)} groups"
    print(f"gpuscaler: {file}: using {share}, at {pluralize(slices, 'slice')} a GPU", file=sys.stderr)
    return used, sorted({group.name for group in groups} - {offer.name for offer in used})


def _advancing(bar: Progress, task: TaskID) -> Callable[[int], None]:
    return lambda finished: bar.update(task, completed=finished)


def _percentage(text: str | None) -> Rise | None:
    found = re.fullmatch(r"\+?([0-9]{1,6}(?:\.[0-9]{1,6})?) ?%", text or "")
    return Rise(f"{found[1]}%", percent=float(found[1])) if found else None


def _seconds(flag: str, text: str) -> float:
    try:
        return parse_duration(text).total_seconds()
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
