"""Bounds what the selectors of one namespace can add to a decision, however many there are."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from gpuscaler.model.dra import Device
from gpuscaler.schedule.cel.evaluate import cost_of, distinct_devices

MAX_STEPS = 40_000_000
_PER_CHARACTER, _PER_READ = 200, 5
"""The steps to compile one character and keep it in the cache, and to look one value of a device up in the cache."""


class SelectorBudget:
    """Charges each namespace, once for each selector, for compiling it and for trying it on all of the devices."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._spent: Counter[str] = Counter()
        self._admitted: dict[tuple[str, str], bool] = {}
        self._distinct: dict[Hashable, int] = {}

    def first_refused(self, namespace: str, selectors: Iterable[str]) -> str | None:
        """Charge the namespace for the selectors. Return the first that its budget does not cover."""
        for selector in selectors:
            if (key := (namespace, selector)) not in self._admitted:
                self._admitted[key] = self._admit(namespace, selector)
            if not self._admitted[key]:
                return selector
        return None

    def _admit(self, namespace: str, selector: str) -> bool:
        if not self._spend(namespace, _PER_CHARACTER * len(selector)):
            return False
        steps, reads = cost_of(selector)
        if not self._spend(namespace, _PER_READ * reads.values_read * len(self._devices)):
            return False
        if (key := (tuple(reads.names), frozenset(reads.wholes), frozenset(reads.domains))) not in self._distinct:
            self._distinct[key] = distinct_devices(reads, self._devices)
        return self._spend(namespace, steps * max(self._distinct[key], 1))

    def _spend(self, namespace: str, steps: int) -> bool:
        if is_covered := self._spent[namespace] + steps <= MAX_STEPS:
            self._spent[namespace] += steps
        return is_covered
