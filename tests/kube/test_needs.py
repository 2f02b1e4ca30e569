import pytest

from gpuscaler.kube.pod_requirements import parse_pod_requirements
from tests.builders import container

SIDECAR = container(cpu="1") | {"restartPolicy": "Always"}
LIMITED = {"resources": {"limits": {"cpu": "3"}}}


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [container(cpu="1"), container(cpu="2")]}, 3),
        ({"containers": [LIMITED]}, 3),
        ({"containers": [{"resources": {"limits": {"cpu": "3"}, "requests": {"cpu": "1"}}}]}, 1),
        ({"containers": [container(cpu="2")], "initContainers": [container(cpu="3"), container(cpu="1")]}, 3),
        ({"containers": [container(cpu="2")], "initContainers": [SIDECAR]}, 3),
        ({"containers": [container(cpu="1")], "initContainers": [SIDECAR, container(cpu="4")]}, 5),
        ({"containers": [container(cpu="1")], "initContainers": [container(cpu="4"), SIDECAR]}, 4),
        ({"containers": [container(cpu="1")], "overhead": {"cpu": "1"}}, 2),
        ({"containers": [container(cpu="1")], "resources": {"requests": {"cpu": "6"}}}, 6),
        ({"containers": [container()], **LIMITED}, 3),
    ],
)
def test_requests_are_counted_as_the_scheduler_counts_them(spec, cores):
    assert parse_pod_requirements(spec).requests == {"cpu": cores * 1000, "pods": 1}
