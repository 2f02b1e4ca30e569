"""Compiles and runs CEL with cel-expr-python, which is imported only when a selector is first compiled."""

import re
from functools import cache
from typing import Any, NamedTuple

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import one_line
from gpuscaler.schedule.cel import device, functions
from gpuscaler.schedule.cel.cost import most_steps
from gpuscaler.schedule.cel.rewrite import Reads, rewrite
from gpuscaler.schedule.cel.syntax import decode, encode

MAX_LENGTH = 10_240
"""The API server's own limit."""
_GROWTH = 30
"""About how many times larger a program is in memory than serialized."""


class Program(NamedTuple):
    """A compiled selector, with the most steps that one evaluation takes, and about the bytes that it holds."""

    code: Any
    reads: Reads
    steps: int = 0
    size: int = 0


def compile_selector(expression: str) -> Program:
    """Compile the selector. Raise InputError with why it is not evaluated."""
    if len(expression) > MAX_LENGTH:
        raise InputError(f"is longer than the limit of {MAX_LENGTH:,} characters")
    # The parser writes the target of each of these macros twice.
    if len(expression) << len(re.findall("opt(?:Flat)?Map", expression)) > MAX_LENGTH:
        raise InputError("uses optMap or optFlatMap too often for its length")
    if (environment := _environment()) is None:
        raise InputError(
            "needs the package cel-expr-python, which cannot be imported; "
            "install it, or run gpuscaler on a platform for which it has a wheel"
        )
    try:
        # The API server has checked the types. The library's checker knows other ones, and takes quadratic time.
        term = decode(environment.compile(expression.encode().decode(), disable_check=True).serialize())
        rewritten, reads = rewrite(term)
        steps = most_steps(term)
        encoded = encode(rewritten)
        return Program(environment.deserialize(encoded), reads, steps, _GROWTH * len(encoded))
    except RecursionError:
        raise InputError("is nested too deeply") from None
    except (RuntimeError, UnicodeError) as error:
        raise InputError(f"does not compile: {_cause(error)}") from None


def run(program: Program) -> bool | str:
    """Return the program's answer, or what went wrong."""
    try:
        result = program.code.eval()
        kind = result.type().name()
        if kind == "BOOL":
            return bool(result.value())
        return _cause(result.value()) if kind == "ERROR" else "its result is not true or false"
    except (RuntimeError, UnicodeError) as error:
        return _cause(error)


def _cause(error: object) -> str:
    """Return the first line of the library's error, without its status code."""
    line = str(error)[:1000].partition("\n")[0]
    return one_line(re.sub(r"^(?:[A-Z_]+: )+(?:<input>:)?| \[[A-Z_]+\]$", "", line), 200) or "it fails"


@cache
def _environment() -> Any:
    try:
        from cel_expr_python import cel  # type: ignore[import-untyped]
        from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings  # type: ignore[import-untyped]
    except ImportError:
        return None
    overloads: dict[str, list[Any]] = {}
    for number, (name, parameters, compute, is_method) in enumerate(functions.OVERLOADS + device.OVERLOADS):
        types = [getattr(cel.Type, each) for each in parameters.split()]
        overloads.setdefault(name, []).append(cel.Overload(f"{name}_{number}", cel.Type.DYN, types, is_method, compute))
    return cel.NewEnv(
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
        options=cel.Options(enable_pratt_parser=True),  # The other parser takes several times as long.
    )
