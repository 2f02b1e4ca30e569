"""Decoding only the fields that are used gives the parsers what the whole reply would."""

import json
from types import SimpleNamespace
from uuid import uuid4

import pytest

from gpuscaler.kube import kinds
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.decoding import decode
from tests.builders import node, pod


class Noting(dict):
    """A mapping that notes the path of each key that is asked for."""

    def __init__(self, content, path, asked):
        super().__init__({key: noting(value, (*path, key), asked) for key, value in content.items()})
        self.path, self.asked = path, asked

    def get(self, key, default=None):
        self.asked.add((*self.path, key))
        return super().get(key, default)


def noting(value, path, asked):
    if isinstance(value, list):
        return [noting(item, (*path, index), asked) for index, item in enumerate(value)]
    return Noting(value, path, asked) if isinstance(value, dict) else value


def listed(kind, *items):
    return decode(json.dumps({"kind": "List", "items": items}).encode(), kind.path())["items"]


def parent(item, path):
    for step in path[:-1]:
        item = item[step]
    return item


STATUS = {"containerStatuses": [{"name": "main"}], "conditions": [{"type": "Ready", "status": "False"}]}
MORE = {"volumes": [{"name": "data"}], "initContainers": [{"name": "init"}], "annotations": {"gpuscaler/gang": "a"}}


@pytest.mark.parametrize(
    ("kind", "item"),
    [
        (kinds.POD, pod("waiting", **MORE)),
        (kinds.POD, pod("work", on="a", status=STATUS, **MORE)),
        (kinds.POD, pod("daemon", on="a", owner="DaemonSet", status=STATUS)),
        (kinds.NODE, node("a")),
    ],
)
def test_every_field_that_a_parser_asks_for_is_decoded(kind, item, monkeypatch):
    asked = set()
    # The key under which requirements are remembered cannot be made of a subclass of dict.
    monkeypatch.setattr("gpuscaler.kube.pod_requirements.marshal", SimpleNamespace(dumps=lambda *_: uuid4().bytes))
    kind.parse(Noting(item, (), asked))

    assert len(asked) > 15
    for path in asked:
        filled = json.loads(json.dumps(item))
        parent(filled, path).setdefault(path[-1], [])
        filled["metadata"]["managedFields"] = []
        (decoded,) = listed(kind, filled)
        assert path[-1] in parent(decoded, path), path
        assert "managedFields" not in decoded["metadata"]


@pytest.mark.parametrize(
    "odd", [{"spec": {"containers": "main"}}, {"status": []}, {"metadata": {"ownerReferences": 1}}]
)
def test_an_object_of_an_unexpected_shape_costs_only_itself(odd):
    cluster = ClusterBuilder()
    cluster.add(kinds.POD, listed(kinds.POD, pod("first"), pod("odd") | odd, pod("last")))

    assert [parsed.name for parsed in cluster.build().pods] == ["first", "last"]
    assert len(cluster.build().unreadable) == 1
