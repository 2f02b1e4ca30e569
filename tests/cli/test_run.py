import pytest

from gpuscaler.cli import run
from gpuscaler.errors import InputError
from tests.builders import World, group


def test_it_does_not_start_against_a_cluster_that_knows_none_of_the_instances(monkeypatch):
    world = World(group("t4"))
    world.launch("t4")
    with world.simulated(t4={"joins_after": "never"}) as sim:
        sim.timeline.sleep(3600)
        monkeypatch.setattr(run, "live_system", lambda _: sim.system)
        monkeypatch.setattr(run, "_stop_on_signal", list)

        with pytest.raises(InputError, match="KUBECONFIG"):
            run.run_until_interrupted(world.settings)
