"""Prints a cluster's status on one screen. Each list shows its dearest entries, and sums up the rest."""

from collections.abc import Iterator, Sequence

from gpuscaler.cli.columns import clipped, command_lines, table, wrapped
from gpuscaler.cli.plan_tables import NO_GROUPS
from gpuscaler.cli.prices import Prices, fleet_total
from gpuscaler.model.costs import Market, Usage
from gpuscaler.model.formatting import amount, duration, hourly, pluralize
from gpuscaler.status.summary import GroupCost, Status, WorkloadCost

_GROUPS, _NAMESPACES, _WORKLOADS, _WASTE = 5, 4, 2, 5
_PHASE_NAMES = {"gpu": "GPU"}


def status_text(status: Status) -> str:
    if not status.opted_in:
        return NO_GROUPS
    prices = Prices()
    sections = [
        wrapped(fleet_total(status.costs)) if status.groups else ["No instance is running."],
        _groups(status.groups, prices),
        _holders(status),
        list(_waste(status, prices)),
        [line for note in (*_notes(status), *prices.notes()) for line in wrapped(note)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _groups(groups: Sequence[GroupCost], prices: Prices) -> list[str]:
    def row(name: str, mode: str, members: Sequence[GroupCost]) -> tuple[str, ...]:
        costs, nodes = [each.costs for each in members], sum(each.nodes for each in members)
        held = f"{amount(sum(each.devices_in_use for each in costs))}/{sum(each.devices for each in costs)}"
        price = None if sum(each.unpriced for each in costs) == nodes else sum(each.hourly for each in costs)
        cell = prices.cell(price, *(stand_in for each in members for stand_in in each.stand_ins))
        return name, mode, members[0].market, str(nodes), held, cell

    rows = [row(each.name, each.mode, [each]) for each in groups[:_GROUPS]]
    for market in Market:
        if rest := [each for each in groups[_GROUPS:] if each.market is market]:
            rows.append(row(pluralize(len(rest), "more group"), "", rest))
    return table([("GROUP", "MODE", "MARKET", "NODES", "GPUS", "COST"), *rows], 3) if rows else []


def _holders(status: Status) -> list[str]:
    def row(name: str, members: Sequence[WorkloadCost]) -> tuple[str, ...]:
        usage = sum((each.usage for each in members), Usage())
        return name, str(sum(each.pods for each in members)), amount(usage.devices), hourly(usage.hourly)

    costs, rows = status.costs, []
    names = sorted(costs.namespaces, key=lambda name: (-costs.namespaces[name].hourly, -costs.namespaces[name].devices))
    for name in names[:_NAMESPACES]:
        own = [each for each in status.workloads if each.namespace == name]
        shown = len(own) if len(own) <= _WORKLOADS + 1 else _WORKLOADS
        rows += [row(name, own), *(row(f"  {each.name}", [each]) for each in own[:shown])]
        if own[shown:]:
            rows.append(row(f"  {len(own) - shown} more workloads", own[shown:]))
    if others := set(names[_NAMESPACES:]):
        rest = [each for each in status.workloads if each.namespace in others]
        rows.append(row(pluralize(len(others), "more namespace"), rest))
    free = "(unallocated)", "", amount(max(0, costs.devices - costs.devices_in_use)), hourly(costs.unallocated)
    return table([("NAMESPACE AND WORKLOAD", "PODS", "GPUS", "COST"), *rows, free], 3) if status.groups else []


def _waste(status: Status, prices: Prices) -> Iterator[str]:
    shown, rest = status.waste[:_WASTE], status.waste[_WASTE:]
    if not shown:
        yield from ["No waste."] if status.groups else []
        return
    rows = [
        (each.subject, each.kind, amount(each.devices), prices.cell(each.hourly, *each.stand_ins)) for each in shown
    ]
    if rest:
        price = hourly(sum(each.hourly or 0 for each in rest))
        rows.append((f"{len(rest)} more, which -o json lists", "", amount(sum(each.devices for each in rest)), price))
    total = hourly(sum(each.hourly or 0 for each in status.waste))
    header, *lines = table([(f"WASTE: {total}", "KIND", "GPUS", "COST"), *rows], 2)
    yield header
    for line, each in zip(lines, shown, strict=False):
        yield line
        yield from wrapped(each.message, indent=2)
        yield from command_lines(each.command, indent=2)
    yield from lines[len(shown) :]


def _notes(status: Status) -> Iterator[str]:
    yield from (f"{advice}." for advice in status.advice)
    if status.starting.devices:
        yield f"Nodes that are starting cost {hourly(status.starting.hourly)}, which is unallocated but not waste."
    if any(phase.nodes for phase in status.phases):
        spans = (
            f"{_PHASE_NAMES.get(name, name)} {'unknown' if median is None else duration(median)}"
            for name, median, _, _ in status.phases
        )
        yield f"Median time to a running pod: {', '.join(spans)}."
    if any(group.market is Market.RESERVED for group in status.groups):
        yield "A reserved node is paid for through its reservation, and counts as $0 unless its group has a price tag."
    if status.unreadable:
        more = f" (and {len(status.unreadable) - 1} more)" if status.unreadable[1:] else ""
        yield f"Incomplete: {clipped(status.unreadable[0], 170)}{more}."
