"""Frozen values that every other floor shares."""
