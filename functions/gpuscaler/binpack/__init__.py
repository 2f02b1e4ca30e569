"""Bin packing with prices. `pack.pack` is the entry point, and docs/scaling-up.md says how the parts work together.

This is our own code, and not a solver library, for two reasons. A recorded decision must replay to the same plan on
Lambda's arm64 and on an x86 laptop, which a native solver does not promise. And HiGHS with numpy would add 65 MB to a
50 MB bundle, and about 100 ms to each cold start. benchmarks/packing checks the answers against HiGHS.

Floats are only added in a fixed order or by `fsum`: the built-in `sum` rounds differently from Python 3.12 on.
"""
