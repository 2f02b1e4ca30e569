"""Check an installation. Each failure comes with a command that fixes it."""
