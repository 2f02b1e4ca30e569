import pytest

from gpuscaler.errors import InputError
from gpuscaler.model.settings import Settings, parse_settings
from tests.builders import World, group, minutes, pods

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


def test_an_empty_list_or_section_means_none():
    settings = parse_settings(b"groups:\nconfigMaps:\npools:\nstack:\n  network:\n  alarms:\n    emails:")

    assert settings.model_dump() == Settings().model_dump()
    assert parse_settings(b"groups:\n  t4:\n  l4:\n    headroom:").for_group("l4").headroom == []


@pytest.mark.parametrize("text", [b'{"maxHourlyCost": null}', b"---\nmaxHourlyCost: null\n---", b"cluster: ~"])
def test_null_leaves_a_setting_unset(text):
    assert parse_settings(text).model_dump() == Settings().model_dump()


def test_a_comment_ends_at_a_carriage_return():
    assert parse_settings(b"# prod\rdryRun: true\r").dry_run


def test_a_huge_cost_limit_limits_nothing():
    assert World(group("t4"), maxHourlyCost=1e308).submit(pods("asr", 2)).plan().launches == {"t4": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("idleTimout: 5m", "did you mean 'idleTimeout'"),
        ("groups: {t4: {writetag: false}}", "groups.t4: .*'writeTags'"),
        ("idleTimeout: 300", "idleTimeout: .*such as 90s"),
        ("maxHourlyCost: -1", "maxHourlyCost"),
        ("version: 2", "version"),
        ("- a", "not a mapping"),
        ("dryRun:", "dryRun has no value"),
        ("maxHourlyCost:", "maxHourlyCost has no value"),
        ('{"dryRun": null}', "dryRun has no value"),
        ("cluster: ''", "cluster has no value"),
        ("groups: {t4: {scaleDown: }}", "groups.t4: scaleDown has no value"),
        ("stack:\n  alarms:\n    blockedFor: # 5m", "stack.alarms: blockedFor has no value"),
        ("groups: {t4: {headroom: {pods: 1, requests: {cpu: 1}, days: }}}", "days has no value"),
        ("groups: {'': {}}", "a key under groups is empty"),
        ('{"dryRun": true, "dryRun": false}', "'dryRun' appears twice"),
        ('{"groups": {"t4": {"maxStopped": 1, "maxStopped": 2}}}', "'maxStopped' appears twice"),
        ("groups:\n  t4: {}\n  t4: {}", "'t4' appears twice at line 3"),
        ("<<: {dryRun: true}\n<<: {dryRun: false}", "'<<' appears twice"),
        ("# café\ncluster: 'prod\ndryRun: true", "quote at line 2 is never closed"),
        ("# café\r\ngroups:\r\n\tt4: {}", "line 3 is indented with a tab"),
        ("```yaml\ndryRun: true\n```", "line 1 is a Markdown fence"),
        ("kubeconfigSecret: 'token: abc'", "name or ARN, not its content"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_settings(text.encode())
