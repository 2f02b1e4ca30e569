"""Prints a plan as tables. Every cell is plain text, since names from the cluster must not act as markup."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from os.path import commonprefix

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuscaler.cli.prices import Prices, fleet_total
from gpuscaler.model.actions import Launch, Tag
from gpuscaler.model.dra_drivers import COMPUTE_DOMAIN_DRIVER
from gpuscaler.model.formatting import abbreviate, hourly, pluralize
from gpuscaler.model.plan import GroupReport, Plan
from gpuscaler.model.pool_settings import POOL_LABEL
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import CPU, MEMORY, is_extended, rounded
from gpuscaler.parsing.text import one_line

NO_GROUPS = "No group has opted in. Tag one with gpuscaler:cluster, or add the groups' output to the files."
_COLOURS = {
    "green": ("launch", "ready", "fits"),
    "yellow": ("wait", "starting", "idle", "warning"),
    "red": ("blocked", "unhealthy", "error"),
    "dim": ("ignored", "info"),
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words}
_PIPE_WIDTH = 400


def make_console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def print_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell, 2000), style=_STYLES.get(cell, "")) for cell in row))
    if table.rows:
        with console.capture() as captured:
            console.print(table)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()), end="\n\n")


def print_plan(plan: Plan) -> None:
    console = make_console()
    prices, headers = Prices(), ("GROUP", "MODE", "TYPE", "MARKET", "SIZE", "PRICE", "NEXT NODE", "FROM")
    print_table(console, headers, _group_rows(plan.groups, prices))
    print_table(console, ("NODE", "GROUP", "MARKET", "PRICE", "WHY"), _node_rows(plan, prices))
    if notes := prices.notes():
        console.print("\n".join(notes), end="\n\n")
    print_table(console, ("VERDICT", "PODS", "WHY"), _pod_rows(plan))
    print_table(console, ("FINDING", "WHY"), _finding_rows(plan))
    print_table(console, ("ACTION", "WHY"), _action_rows(plan))
    if plan.nodes:
        console.print(fleet_total(plan.costs))
    console.print(_summary(plan))


def _group_rows(groups: Iterable[GroupReport], prices: Prices) -> Iterator[tuple[str, ...]]:
    """Yield a row for each source of a group's predicted resources. A pool gets one row a type, for all its zones."""
    alike = defaultdict(list)
    for group in groups:
        pool = _pool(group)
        alike[pool, "" if pool else group.name, group.mode, group.types, group.market].append(group)
    for (pool, _, mode, types, market), members in alike.items():
        size = f"{sum(group.size for group in members)}/{sum(group.maximum for group in members)}"
        head = (
            _braced([group.name for group in members]),
            mode,
            abbreviate(types),
            market,
            size,
            _range(members, prices),
        )
        # The largest group has learned most from its nodes.
        for index, shown in enumerate(_figures(max(members, key=lambda group: group.size), brief=bool(pool))):
            yield *(("",) * len(head) if index else head), *shown


def _range(groups: Sequence[GroupReport], prices: Prices) -> str:
    known = [group.hourly_price for group in groups if group.hourly_price is not None]
    highest = prices.cell(max(known, default=None), *(group.stand_in for group in groups))
    return f"{hourly(min(known)).removesuffix('/h')}-{highest}" if len(set(known)) > 1 else highest


def _node_rows(plan: Plan, prices: Prices) -> Iterator[tuple[str, ...]]:
    for node in plan.nodes:
        price = prices.cell(node.cost.hourly, node.cost.stand_in)
        yield node.state, node.group, node.cost.market, price, node.why.text + " (outdated)" * bool(node.outdated)


def _figures(group: GroupReport, brief: bool) -> tuple[tuple[str, str], ...]:
    """Return the next node's resources, each with their source. In brief, only its devices, CPU and memory."""
    if not (template := group.node_template) or not template.allocatable:
        return (("unknown", ""),)
    by_source = defaultdict(list)
    for driver, count in template.published.items():
        if not brief or driver != COMPUTE_DOMAIN_DRIVER:
            by_source[template.sources[driver]].append(f"{count} {driver} (DRA)")
    for name, value in sorted(template.allocatable.items(), key=lambda pair: not is_extended(pair[0])):
        if not brief or is_extended(name) or name in (CPU, MEMORY):
            by_source[template.sources[name]].append(f"{rounded(name, value)} {name}")
    if brief:
        return ((", ".join(chain(*by_source.values())), ", ".join(by_source)),)
    return tuple((", ".join(shown), source) for source, shown in by_source.items())


def _braced(names: list[str]) -> str:
    """Write names as a shell would expand them: `gpu-us-east-1{a,b}`."""
    start = commonprefix(names)  # noqa: RUF071 - these are names, not paths
    return start if len(names) == 1 else f"{start}{{{','.join(name.removeprefix(start) for name in names)}}}"


def _pool(group: GroupReport) -> str:
    return group.node_template.labels.get(POOL_LABEL, "") if group.node_template else ""


def _finding_rows(plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield the findings. Those of one reason about a pool's groups share the row of the first."""
    pools = {f"group/{group.name}": _pool(group) for group in plan.groups}
    alike = defaultdict(list)
    for index, finding in enumerate(plan.findings):
        alike[pools.get(finding.subject) or index, finding.severity, finding.why.reason].append(finding)
    for first, *others in alike.values():
        more = (
            f" (and {len(others)} more of this kind in pool {pools[first.subject]}; -o json has all)" if others else ""
        )
        yield first.severity, first.why.text + more


def _action_rows(plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield the actions. Those that tag a pool's groups share a row."""
    pools = {group.name: _pool(group) for group in plan.groups}
    tagged: Counter[str] = Counter()
    for action in plan.actions:
        if isinstance(action, Tag) and (pool := pools.get(action.group)):
            tagged[pool] += 1
        else:
            yield action.kind, action.why.text
    for pool, count in tagged.items():
        yield Tag.kind, f"update the tags of {pluralize(count, 'group')} of pool {pool}"


def _pod_rows(plan: Plan) -> list[tuple[str, str, str]]:
    """Return the rows of the pod table. Pods with the same verdict and message share a row."""
    alike = defaultdict(list)
    for pod in plan.pods:
        alike[pod.verdict, pod.cause or pod.why.text].append(pod.name)
    return [(verdict, abbreviate(names, 2), message) for (verdict, message), names in sorted(alike.items())]


def _summary(plan: Plan) -> str:
    if not plan.groups:
        return NO_GROUPS
    added = [action.cost for action in plan.actions if isinstance(action, Launch)]
    if plan.pause and not plan.pause.removals_only:
        return "Paused: no node is launched or removed."
    if not added and any(finding.why.reason is Reason.WOULD_LAUNCH for finding in plan.findings):
        return "No new node to launch until a group is in scale mode."
    if not added:
        return "No new node to launch."
    unknown = ", and more at an unknown price" if None in added else ""
    return f"The launches add {hourly(sum(filter(None, added)))}{unknown}."
