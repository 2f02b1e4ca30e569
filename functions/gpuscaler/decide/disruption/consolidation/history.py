"""What consolidation remembers: whose pods it has moved, which nodes it failed to empty, and when it last searched."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.plan import Memory
from gpuscaler.model.state import Tally

SEARCH_EVERY = timedelta(minutes=15)
_REMEMBERED = timedelta(days=7)
_MAX_ENTRIES = 300
_FIRST_PAUSE = timedelta(minutes=15)
_MAX_DOUBLINGS = 6


def remembered(view: ClusterView) -> Memory:
    """Return what is stored, less what has expired."""
    state, now = view.snapshot.state, view.snapshot.now
    instances = {node.instance.id for node in view.nodes} if state.failed_moves else set()
    return Memory(
        move=state.move,
        searched_at=state.searched_at,
        moved={key: tally for key, tally in state.moved.items() if now - tally.at < _REMEMBERED},
        failed_moves={key: tally for key, tally in state.failed_moves.items() if key in instances},
    )


def counted(tallies: Mapping[str, Tally], keys: Iterable[str], now: datetime) -> dict[str, Tally]:
    """Return the tallies with one more for each key. Only the latest are kept."""
    found = dict(tallies)
    for key in keys:
        found[key] = Tally(count=found[key].count + 1 if key in found else 1, at=now)
    return dict(sorted(found.items(), key=lambda item: item[1].at)[-_MAX_ENTRIES:])


def is_search_due(view: ClusterView) -> bool:
    last = view.snapshot.state.searched_at
    return not view.snapshot.partial and (last is None or view.snapshot.now - last >= SEARCH_EVERY)


def is_backed_off(instance: str, view: ClusterView) -> bool:
    """Tell whether a move of the node failed lately. The pause doubles, so no fault launches without bound."""
    failed = view.snapshot.state.failed_moves.get(instance)
    if failed is None:
        return False
    pause: timedelta = _FIRST_PAUSE * 2 ** min(failed.count - 1, _MAX_DOUBLINGS)
    return view.snapshot.now < failed.at + pause
