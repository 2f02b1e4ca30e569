"""User data to a Boot. It is parsed and never run, kept or quoted, since it can hold secrets."""
