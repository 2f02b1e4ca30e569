"""The parts of `schedule.pack`. docs/packing.md says how they work together.

Floats are only added in a fixed order or by `fsum`: the built-in `sum` rounds differently from Python 3.12 on.
"""
