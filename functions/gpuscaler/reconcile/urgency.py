"""Order a plan's actions, so that a reconcile that runs out of time has done what could not wait."""

from collections.abc import Sequence

from gpuscaler.model.actions import Action, Cancel, Evidence, InstanceStep, Launch, PatchNode, Start, Step


def by_urgency(actions: Sequence[Action]) -> tuple[list[Action], list[Action]]:
    """Return the urgent actions, with the drains of interrupted nodes before the launches, and then the others.

    A launch or a cancellation sets an absolute size, so no other change of size moves past one.
    """
    last_resize = max(
        (index for index, action in enumerate(actions) if isinstance(action, Launch | Cancel)), default=-1
    )
    drains, urgent, routine = list[Action](), list[Action](), list[Action]()
    for index, action in enumerate(actions):
        if is_drain(action):
            drains.append(action)
        elif index <= last_resize or action.urgent or isinstance(action, Start) or _is_for_interruption(action):
            urgent.append(action)
        else:
            routine.append(action)
    return drains + urgent, routine


def is_drain(action: Action) -> bool:
    """Tell whether the action taints or drains an interrupted node, or records a notice. It changes no group's size."""
    if isinstance(action, InstanceStep):
        return _is_for_interruption(action) and action.step is not Step.TERMINATE
    return isinstance(action, PatchNode) and action.records_notice


def _is_for_interruption(action: Action) -> bool:
    return isinstance(action, InstanceStep) and action.grounds.evidence is Evidence.INTERRUPTION
