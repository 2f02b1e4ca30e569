import json

import pytest
from typer.testing import CliRunner

from gpuscaler.cli.main import app
from tests.builders import NOW, World, gang, group, node, pod
from tests.unhealthy import CRASHING, daemon


@pytest.fixture
def explain(tmp_path):
    def run(world, subject):
        (tmp_path / "dump.json").write_text(json.dumps(world.documents()))
        return CliRunner().invoke(app, ["explain", subject, str(tmp_path / "dump.json"), "--at", NOW.isoformat()])

    return run


def test_each_group_is_accounted_for(explain):
    world = World(
        group("t4"), group("2x", "g4dn.2xlarge"), group("4x", "g4dn.4xlarge"), group("full", "g5.2xlarge", maximum=0)
    )

    result = explain(world.submit(pod("asr", memory="20Gi")), "ml/asr")

    rows = dict(line.split()[:2] for line in result.stdout.partition("THE GROUP\n")[2].splitlines() if line)
    assert rows == {"2x": "Chosen", "t4": "TooLarge", "4x": "WouldFit", "full": "GroupAtMaximum"}


def test_a_running_pod_is_said_to_run_and_an_unknown_one_is_an_error(explain):
    world = World(group("t4")).submit(pod("asr", on="n1"))

    assert "Running on n1" in explain(world, "ml/asr").stdout
    assert explain(world, "ml/other").exit_code == 2


def test_a_node_in_no_group_is_diagnosed_from_a_dump_alone(explain):
    world = World().submit(
        node("gpu-1", gpus=0), daemon("nvidia-driver-daemonset", "gpu-1", CRASHING), node("cpu", "m5.large")
    )

    assert "is unhealthy (DriverNotLoaded)" in explain(world, "node/gpu-1").stdout
    assert "no accelerator" in explain(world, "node/cpu").stdout
    assert explain(world, "node/other").exit_code == 2


def test_a_group_that_fits_the_pod_but_not_its_gang_is_not_said_to_fit(explain):
    world = World(group("t4", maximum=3), group("l4", "g6.xlarge"), group("a10g", "g5.xlarge"))

    result = explain(world.submit(gang("train", 4)), "ml/train-0")

    rows = dict(line.split()[:2] for line in result.stdout.partition("THE GROUP\n")[2].splitlines() if line[:1] > " ")
    assert rows == {"l4": "Chosen", "t4": "GroupAtMaximum", "a10g": "WouldFit"}
