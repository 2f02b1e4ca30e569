"""Writes the JSON Schema of the settings, for editors: python -m scripts.settings_schema

The schema checks keys, types and ranges. Rules that are written as validators are checked only by gpuscaler itself.
"""

import json
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gpuscaler.model.formatting import duration
from gpuscaler.model.settings import Settings
from gpuscaler.model.settings_base import SettingsModel, is_section

SCHEMA = Path(__file__).parents[1] / "infra" / "settings.schema.json"
_BOUNDS = {"ge": "minimum", "le": "maximum"}


class _Generator(GenerateJsonSchema):
    """Adds what `SettingsModel` does to every part of the settings."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Refuse unknown keys, and allow `null` only for an optional section or a setting that is unset by default."""
        model = super().model_schema(schema)
        for name, declared in schema["cls"].model_fields.items():
            field = model["properties"][to_camel(name)]
            outer = {key: value for key in ("default", "description") if (value := field.pop(key, None)) is not None}
            forms = [form for form in field.get("anyOf", [field]) if form != {"type": "null"}]
            if declared.default is None or (is_section(declared.annotation) and not declared.is_required()):
                forms.append({"type": "null"})
            model["properties"][to_camel(name)] = (forms[0] if len(forms) == 1 else {"anyOf": forms}) | outer
        return model | {"additionalProperties": False}

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Rename the bounds that follow a validator, which pydantic leaves under its own names."""
        return {_BOUNDS.get(key, key): value for key, value in super().generate_inner(schema).items()}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """Allow a number where text is expected, as in `nvidia.com/gpu: 1`."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, SettingsModel):
            return {}
        return duration(dft) if isinstance(dft, timedelta) else super().encode_default(dft)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def generate() -> str:
    schema = {"$schema": _Generator.schema_dialect} | Settings.model_json_schema(schema_generator=_Generator)
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(generate(), encoding="utf-8")
