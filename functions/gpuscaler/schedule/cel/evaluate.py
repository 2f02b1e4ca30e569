"""Evaluates a DRA selector, which is written in CEL, on a device."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from gpuscaler.errors import InputError
from gpuscaler.model.dra import MADE_UP, Device
from gpuscaler.parsing.text import one_line
from gpuscaler.schedule.cel.device import EVALUATION, Evaluation, domains
from gpuscaler.schedule.cel.library import Program, compile_selector, run
from gpuscaler.schedule.cel.rewrite import Reads


class Outcome(NamedTuple):
    matches: bool
    is_unknown: bool = False
    """Whether the answer rests on an attribute that is not known before a launch. `matches` is then True."""
    error: str = ""
    """What went wrong, as with an attribute that the device lacks. `matches` is then False."""


class _Selector(NamedTuple):
    program: Program
    unusable: str
    outcomes: dict[Hashable, Outcome]


class _Cache(dict[str, _Selector]):
    """Selectors by their text. It is emptied when they and their outcomes take about `MAX_BYTES`."""

    MAX_BYTES = 32 * 2**20
    held = 0

    def __missing__(self, expression: str) -> _Selector:
        try:
            selector = _Selector(compile_selector(expression), "", {})
        except InputError as error:
            selector = _Selector(Program(None, Reads({}, set(), set())), str(error), {})
        self.make_room(2000 + 4 * len(expression) + selector.program.size)
        self[expression] = selector
        return selector

    def make_room(self, size: int) -> None:
        self.held += size
        if self.held > self.MAX_BYTES:
            self.clear()
            self.held = size


_SELECTORS = _Cache()


def evaluate(expression: str, device: Device) -> Outcome:
    """Evaluate the selector, once for all the devices that differ only in what it cannot read."""
    selector = _SELECTORS[expression]
    seen = _seen(selector.program.reads, device)
    if (outcome := selector.outcomes.get(seen)) is None:
        outcome = selector.outcomes[seen] = _outcome(selector, device)
        _SELECTORS.make_room(300 + 100 * len(seen))
    return outcome


def why_unusable(expression: str) -> str:
    """Say why the selector is not evaluated at all, or return "". The text continues "the selector ..."."""
    return _SELECTORS[expression].unusable


def named_values(expression: str, device: Device) -> str:
    """Return what the device has for the attributes and capacities that the selector names, as in "memory is 15Gi"."""
    keys = dict.fromkeys(_qualified(name, device) for name in _SELECTORS[expression].program.reads.names)
    return one_line(", ".join(_named_value(key, device) for key in keys))


def cost_of(expression: str) -> tuple[int, Reads]:
    """Return the most steps that one evaluation of the selector takes, and what it can read."""
    program = _SELECTORS[expression].program
    return program.steps, program.reads


def distinct_devices(reads: Reads, devices: Iterable[Device]) -> int:
    """Count the evaluations that the devices take."""
    return len({_seen(reads, device) for device in devices})


def _named_value(key: str, device: Device) -> str:
    name = key.removeprefix(f"{device.driver}/")
    if key in device.unknown:
        return f"{name} is not known before a launch"
    if isinstance(value := device.attributes.get(key), str) and value.rstrip("0123456789").endswith(MADE_UP):
        return f"a new node has another {name}"
    if value is not None:
        return f"{name} is {repr(value) if isinstance(value, str) else str(value).lower()}"
    written = device.versions.get(key) or device.capacity.get(key)
    return f"{name} is {written}" if written else f"it has no {name}"


def _outcome(selector: _Selector, device: Device) -> Outcome:
    if selector.unusable:
        return Outcome(False, error=f"the selector {selector.unusable}")
    EVALUATION.set(evaluation := Evaluation(device))
    answer = run(selector.program)
    if isinstance(answer, bool):
        return Outcome(answer)
    return Outcome(True, is_unknown=True) if evaluation.met_unknown else Outcome(False, error=answer)


def _qualified(name: str, device: Device) -> str:
    return name if "/" in name else f"{device.driver}/{name}"


def _seen(reads: Reads, device: Device) -> tuple[Hashable, ...]:
    """Return all of the device that the selector can read."""
    seen: list[object] = [device.driver]
    keys = [_qualified(name, device) for name in reads.names]
    if reads.wholes:
        every = *device.attributes, *device.versions, *device.capacity, *device.unknown
        keys += [key for key in every if key.startswith(tuple(reads.wholes))]
        seen += keys
    for key in keys:
        value = ... if key in device.unknown else device.attributes.get(key)
        seen += value, type(value), device.versions.get(key), device.capacity.get(key)  # True is equal to 1.
    for field in reads.domains:
        known = frozenset(key for key in (*device.attributes, *device.versions) if key not in device.unknown)
        seen += domains(device, field), known
    return tuple(seen)
