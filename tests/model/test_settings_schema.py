import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from gpuscaler.errors import InputError
from gpuscaler.model.settings import parse_settings
from scripts.settings_schema import SCHEMA, generate

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "infra" / "settings.example.yaml").read_text()
VALIDATOR = Draft202012Validator(json.loads(SCHEMA.read_text()))
ACCEPTED = {
    "the example": EXAMPLE,
    "the example's comments": re.sub(r"(?m)^# (?=stack:|kubeconfigSecret:|  )", "", EXAMPLE),
    "durations": "{idleTimeout: 1h30m, startupTimeout: 90s, keepFailedFor: 0, maxHourlyCost: 12.5}",
    "empty sections": "groups:\nstack: {network: }\nconfigMaps:",
    "one headroom entry": "groups: {t4*: {headroom: {pods: 1, requests: {nvidia.com/gpu: 1}, days: [Sat, Sun]}}}",
} | {
    page: re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs" / page).read_text())[0]
    for page in ("headroom.md", "pools.md")
}


def test_the_schema_is_current_and_valid():
    assert SCHEMA.read_text() == generate(), "run make generate"
    Draft202012Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize("form", ACCEPTED)
def test_the_schema_accepts_the_documented_forms(form):
    assert [error.message for error in VALIDATOR.iter_errors(yaml.safe_load(ACCEPTED[form]))] == []


@pytest.mark.parametrize(
    "text",
    [
        "idleTimout: 5m",
        "groups: {t4: {idle: 5m}}",
        "idleTimeout: 5",
        "idleTimeout: PT5M",
        "maxStopped: -1",
        "dryRun:",
        "stack: {recordingDays: 0}",
    ],
)
def test_the_schema_refuses_what_the_model_refuses(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))
    with pytest.raises(InputError):
        parse_settings(text.encode())
