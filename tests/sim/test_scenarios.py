import shutil
from pathlib import Path

import pytest

from gpuscaler.errors import InputError
from gpuscaler.sim.scenario import replay

EVENTS = Path(__file__).parents[2] / "events"


@pytest.mark.parametrize("name", sorted(each.parent.name for each in EVENTS.glob("*/scenario.yaml")))
@pytest.mark.slow
def test_what_a_scenario_expects_follows(name):
    result = replay(EVENTS / name)

    assert result.scenario.expect.launched is not None
    assert result.failures == []


def edited(tmp_path, old, new):
    folder = shutil.copytree(EVENTS / "late-plugin", tmp_path / "copy")
    (folder / "scenario.yaml").write_text((folder / "scenario.yaml").read_text().replace(old, new))
    return folder


def test_an_expectation_that_does_not_hold_is_reported(tmp_path):
    assert replay(edited(tmp_path, "pluginAfter: 3m", "pluginAfter: never")).failures == ["ml/asr is not running"]


def test_a_misspelt_key_is_named(tmp_path):
    with pytest.raises(InputError, match=r"scenario\.yaml.*pluginAftr"):
        replay(edited(tmp_path, "pluginAfter", "pluginAftr"))
