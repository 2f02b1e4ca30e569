"""A mapping that can be a field of a hashable value."""

from dataclasses import dataclass
from types import GenericAlias
from typing import Any, NoReturn, TypeVar, dataclass_transform, get_args

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

V = TypeVar("V")


class FrozenDict(dict[str, V]):
    """A dict, for the speed of its lookups, that cannot be changed."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        (value,) = get_args(source)
        return core_schema.no_info_after_validator_function(
            cls, handler.generate_schema(GenericAlias(dict, (str, value)))
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is frozen")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


EMPTY: FrozenDict[Any] = FrozenDict()


@dataclass_transform(frozen_default=True)
def statically_frozen(cls: type[V]) -> type[V]:
    """Make a hashable dataclass that mypy keeps from being changed.

    A dataclass that is frozen at run time takes several times as long to build, which counts for one of each pod.
    """
    return dataclass(slots=True, unsafe_hash=True)(cls)
