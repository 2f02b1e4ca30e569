import pytest

from gpuscaler.errors import InputError
from gpuscaler.model.settings import parse_settings
from tests.builders import minutes

FILE = b"""
idleTimeout: 1h30m
groups:
  t4-a: {idleTimeout: 90s}
  "t4-*": {idleTimeout: 2m, writeTags: false}
"""


def test_a_name_beats_a_glob_and_a_glob_beats_the_cluster():
    settings = parse_settings(FILE)

    timeouts = [settings.for_group(name).idle_timeout for name in ("t4-a", "t4-b", "l4")]
    assert timeouts == [minutes(1.5), minutes(2), minutes(90)]
    assert not settings.for_group("t4-a").write_tags


def test_settings_survive_the_trip_to_a_function():
    settings = parse_settings(FILE)

    assert parse_settings(settings.as_json().encode()).for_group("t4-a") == settings.for_group("t4-a")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("idleTimout: 5m", "did you mean 'idleTimeout'"),
        ("groups: {t4: {writetag: false}}", "groups.t4: .*'writeTags'"),
        ("idleTimeout: 300", "idleTimeout: .*such as 90s"),
        ("maxHourlyCost: -1", "maxHourlyCost"),
        ("version: 2", "version"),
        ("- a", "not a mapping"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_settings(text.encode())
