"""The invariants, judged from what is true in the world. To add one, subclass `Check` and list it here."""

from tests.faults.checks import bills, budgets, consolidation, events, launches, limits, pauses, removals, upgrades

CHECKS = (
    upgrades.ABadImageGetsOneCanary,  # It extends launches.NoDemandIsLaunchedForTwice.
    budgets.EveryMoveKeepsItsBudgets,
    consolidation.AMovedPodHasRoom,
    consolidation.NoPodMovesBackAndForth,
    consolidation.NoMoveStalls,
    launches.NoFaultLaunchesWithoutBound,
    launches.ThePredictionHolds,
    limits.OnlyOurGroupsChange,
    limits.LimitsHold,
    removals.WorkEndsOnlyOnEvidence,
    removals.NothingGoesOnAFailedView,
    removals.EveryRemovalKeepsItsBudgets,
    removals.TheGroupPicksNoBusyNode,
    removals.OurTaintsEndNoWork,
    pauses.NothingForbiddenIsDoneInAPause,
    bills.NoBillIsSilent,
    events.NoRemovalIsClaimedEarly,
)
