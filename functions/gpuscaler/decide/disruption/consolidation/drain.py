"""Drains the nodes that a move empties, and gives back those of a move that was cancelled."""

from collections.abc import Iterator

from gpuscaler.decide.disruption.gate import Gate, Kept
from gpuscaler.decide.disruption.method import DisruptionContext, Outcome
from gpuscaler.model.actions import Purpose, Step, Untaint
from gpuscaler.model.formatting import hourly
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def drain_consolidated(context: DisruptionContext, gate: Gate) -> Iterator[Outcome]:
    move = context.consolidation
    names, why = {source.name for source in move.sources}, move.cancelled
    cause = f"it is kept by {why.message}" if why else "no record of it is left"
    for node in context.view.nodes:
        if node.purpose is Purpose.CONSOLIDATION and not node.interruption and node.name not in names:
            reason = why.reason if why else Reason.CONSOLIDATION
            yield Untaint(node.asg.name, node.name, Why(reason, f"cancel the move from {node.name}: {cause}"))
    if why:
        message = f"a move to save money is cancelled, since one of its nodes is kept by {why.message}"
        yield Finding("cluster", Severity.INFO, Why(Reason.CONSOLIDATION, message))
    if move.sources:
        waits = f", and waits for {move.waits_for.message}" if move.waits_for else ""
        yield Finding("cluster", Severity.INFO, Why(Reason.CONSOLIDATION, move.summary + waits))
    for source in move.sources if move.closes else ():
        removal = move.removal(source)
        if blocker := gate.why_refused(removal):
            yield Kept(source.node_view, f"({hourly(source.price)}), whose pods are being moved,", blocker)
        elif (step := gate.grant(removal)).step is Step.TAINT or not move.waits_for:
            # An empty node stays while a moved pod has no new one, since that pod may need to come back.
            yield step
