"""Parse Namespaces into model values."""

from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.snapshot import Namespace
from gpuscaler.parsing.fields import Json, get_map, get_str, get_str_map


def parse_namespace(item: Json) -> Namespace:
    metadata = get_map(item, "metadata")
    return Namespace(get_str(metadata, "name"), FrozenDict(get_str_map(metadata, "labels")))
