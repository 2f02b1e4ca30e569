"""What every output says of some runs: the tables, and what the bill leaves out. All of it is plain text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuscaler.aws.catalogue import bundled
from gpuscaler.model.formatting import abbreviate, dollars, pluralize
from gpuscaler.model.resources import MEMORY, MIB, rounded
from gpuscaler.simulate.outcome import Figure, bill_by_namespace, figures, purchases
from gpuscaler.simulate.workload import Job
from gpuscaler.simulate.world import HOUR, TraceWorld

Runs = Mapping[str, TraceWorld]
"""By the name of the settings file."""


class Name(str):
    """Text that comes from the user's files."""

    __slots__ = ()


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)
    """The columns that hold words, and are aligned left."""
    title: str = ""
    run: str = ""
    """The name of the run, if the table is of one among several."""


@dataclass(frozen=True)
class Summary:
    about: str
    notes: Sequence[str]
    figures: Table
    details: Sequence[Table]
    failures: Sequence[str] | None
    """The limits that were passed, or None if none was given."""


def summarize(about: str, notes: Sequence[str], runs: Runs, failures: Sequence[str] | None) -> Summary:
    gaps = defaultdict(list)
    for name, world in runs.items():
        for gap in _gaps(world):
            gaps[gap].append(name)
    said = [gap if len(names) == len(runs) else f"{', '.join(names)}: {gap}" for gap, names in gaps.items()]
    bought = [_bought(world, name if len(runs) > 1 else "") for name, world in runs.items()]
    return Summary(about, [*said, *notes], _figures(runs), [*bought, _namespaces(runs)], failures)


def describe(job: Job) -> str:
    asked = f"{job.gpus:g} GPU, {job.cpu_milli / 1000:g} CPU, {rounded(MEMORY, job.memory_mib * MIB)}"
    if job.types is not None:
        asked += f", on {job.selects}" + ("" if job.types else ", not an NVIDIA GPU of EC2")
    return f"{job.source} ({asked})"


def _gaps(world: TraceWorld) -> Iterator[str]:
    if unfit := world.unfit:
        hours = sum(job.gpus * job.duration for job in unfit) / HOUR
        yield (
            f"Not in the bill: {pluralize(len(unfit), 'job')} of {hours:,.1f} GPU-hours that no type holds: "
            f"{abbreviate([describe(job) for job in unfit])}."
        )
    if unfinished := len(world.pods) - world.finished:
        yield f"Not wholly in the bill: {pluralize(unfinished, 'job')} still waiting for a node when the run ended."


def _figures(runs: Runs) -> Table:
    columns = [figures(world) for world in runs.values()]
    head, rows = ["", *map(Name, runs)], [[row, *(str(column[row]) for column in columns)] for row in columns[0]]
    if len(columns) == 2:
        head.append("Change")
        for row in rows:
            row.append(_change(columns[0][row[0]], columns[1][row[0]]))
    return Table(head, rows, title="Bill and waits")


def _change(before: Figure, after: Figure) -> str:
    if str(before) == str(after):
        return ""
    return ("+" if after.value > before.value else "-") + after.format(abs(after.value - before.value)).replace(
        "%", " pt"
    )


def _bought(world: TraceWorld, run: str) -> Table:
    rows = []
    for each in purchases(world):
        kind, users = bundled().types[each.type], Name(abbreviate(list(each.namespaces)))
        gpus = f"{kind.devices}x{kind.model}"
        rows.append((each.type, gpus, f"{each.nodes:,}", f"{each.hours:,.1f}", dollars(each.cost), users))
    return Table(("Type", "GPUs", "Nodes", "Node-hours", "Cost", "Used by"), rows, (0, 1, 5), "Bought", run)


def _namespaces(runs: Runs) -> Table:
    shares = [bill_by_namespace(world) for world in runs.values()]
    names = dict.fromkeys(name for each in shares for name in each.namespaces)
    rows: list[Sequence[str]] = [
        (Name(name), *(dollars(each.namespaces.get(name, 0)) for each in shares)) for name in names
    ]
    rows.append(("(unallocated)", *(dollars(each.unallocated) for each in shares)))
    return Table(("Namespace", *map(Name, runs)), rows, title="Cost by namespace")
