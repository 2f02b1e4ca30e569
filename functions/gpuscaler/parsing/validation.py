"""Describes pydantic's validation errors to users."""

from pydantic import ValidationError

from gpuscaler.parsing.text import one_line


def first_error(error: ValidationError) -> str:
    """Describe the first error in one line, as the path of the field and the cause."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    cause = str(first["ctx"]["error"]) if first["type"] == "value_error" else first["msg"]
    return one_line(f"{place}: {cause}" if place else cause)
