"""The keys, types and defaults of what is stored: python -m tests.model.stored_formats adds the new ones to the pin."""

import json
from pathlib import Path

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from gpuscaler.model.snapshot import Snapshot

PINNED = Path(__file__).with_name("stored_formats.txt")


class _Schema(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default"}  # The empty frozen mapping.


def lines():
    """Describe each value of a recording's snapshot, which holds the state, by its path and with no class's name."""
    schema = TypeAdapter(Snapshot).json_schema(by_alias=True, schema_generator=_Schema)
    return set(_described(schema, "snapshot", schema["$defs"]))


def _described(schema, path, definitions):
    if "default" in schema and (not isinstance(schema["default"], dict) or not schema["default"]):
        yield f"{path} default {json.dumps(schema['default'])}"
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if "type" in schema:
        yield f"{path} is {schema.get('format', schema['type'])}"
    yield from (f"{path} may be {json.dumps(value)}" for value in schema.get("enum", ()))
    yield from (f"{path}.{key} required" for key in schema.get("required", ()))
    children = [(f"{path}.{key}", child) for key, child in schema.get("properties", {}).items()]
    children += [(path, child) for child in schema.get("anyOf", ())]
    children += [(f"{path}[]", schema.get(key)) for key in ("items", "additionalProperties")]
    for child_path, child in children:
        if isinstance(child, dict):
            yield from _described(child, child_path, definitions)


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(pinned() | lines())) + "\n")
