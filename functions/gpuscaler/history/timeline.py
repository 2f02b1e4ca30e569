"""Choose the events of one subject from a log, and fold the lines that every reconcile repeats."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from gpuscaler.history.log import Entry
from gpuscaler.model.usage_line import LONGEST_GAP


@dataclass(frozen=True)
class Subject:
    """What a timeline is about. An event must match each part that is given."""

    pod: str | None = None
    """As namespace/name."""
    node: str | None = None
    """A node's name, or its instance's id."""
    group: str | None = None
    namespace: str | None = None

    @property
    def has_totals(self) -> bool:
        """Tell whether the log can say what it cost, which it holds only by namespace."""
        return not (self.pod or self.node or self.group)


@dataclass
class Happening:
    """An entry, and its repeats."""

    entry: Entry
    last: datetime
    times: int = 1


def timeline(entries: Collection[Entry], subject: Subject, since: datetime, until: datetime) -> list[Happening]:
    # An instance has no node's name until it has joined.
    instances = {subject.node, *(entry.instance for entry in entries if entry.node == subject.node)} - {""}
    chosen = (
        entry
        for entry in entries
        if since <= entry.timestamp <= until
        and (not subject.pod or subject.pod in entry.pods)
        and (not subject.node or entry.node == subject.node or entry.instance in instances)
        and (not subject.group or entry.group == subject.group)
        and (not subject.namespace or any(pod.startswith(f"{subject.namespace}/") for pod in entry.pods))
    )
    happenings: list[Happening] = []
    latest: dict[object, Happening] = {}
    for entry in sorted(chosen, key=lambda entry: (entry.timestamp, repr(entry))):
        # An event is logged once. A dry run's action, a drain's step and an error come again with each reconcile.
        key = (entry.what, entry.reason or entry.message, entry.group, entry.instance, entry.node, entry.pods)
        if not entry.event and (same := latest.get(key)) and entry.timestamp - same.last <= LONGEST_GAP:
            same.last, same.times = entry.timestamp, same.times + 1
        else:
            latest[key] = Happening(entry, entry.timestamp)
            happenings.append(latest[key])
    return happenings
