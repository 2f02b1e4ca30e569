"""Writes prices in tables, and marks those that only stand in for the real one."""

from gpuscaler.model.costs import Costs
from gpuscaler.model.formatting import devices_in_use, hourly, pluralize


class Prices:
    """Gives each kind of stand-in its own mark, and remembers which have been used."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}

    def cell(self, price: float | None, *stand_ins: str) -> str:
        if price is None:
            return "unknown"
        marks = {self._marks.setdefault(each, "*" * (len(self._marks) + 1)) for each in stand_ins if each}
        return hourly(price) + ",".join(sorted(marks))

    def notes(self) -> list[str]:
        return [f"{mark} A stand-in: {stand_in}." for stand_in, mark in self._marks.items()]


def fleet_total(costs: Costs) -> str:
    unpriced = f", plus {pluralize(costs.unpriced, 'node')} of unknown price" if costs.unpriced else ""
    return (
        f"The fleet costs {hourly(costs.hourly)}{unpriced}, with {devices_in_use(costs.devices_in_use, costs.devices)}."
    )
