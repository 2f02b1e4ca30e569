"""Findings, Events and metrics. Nothing here changes an action."""
