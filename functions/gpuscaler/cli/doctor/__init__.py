"""Checks of an installation. Each failure comes with the command that mends it."""
