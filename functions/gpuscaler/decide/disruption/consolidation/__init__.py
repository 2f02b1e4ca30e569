"""Consolidation: moves the pods of wasteful nodes to a cheaper fleet. docs/consolidation.md gives the rules."""
