"""The terms of the line of usage that each reconcile logs. docs/interface.md gives its format."""

from datetime import timedelta

KEY = "usage"
VERSION = 1
UNALLOCATED, OTHERS = "(unallocated)", "(others)"
"""The rows of costs that are not a namespace's. No namespace can have such a name."""
MAX_NAMESPACES = 50
MAX_SHAPES = 100
LONGEST_GAP = timedelta(minutes=3)
"""A tick and the longest reconcile. Nothing is known of the time between two lines that are further apart."""
