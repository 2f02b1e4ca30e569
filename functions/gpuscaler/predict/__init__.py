"""Predict what the next node of a group will offer, with no I/O."""
