"""`pause`, `resume` and `close-breaker` beside the real handlers, and the runbook's entry for an open breaker."""

import re
import shlex
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpuscaler.cli import live
from gpuscaler.cli.doctor import groups
from gpuscaler.cli.main import app
from gpuscaler.cli.pause import pause
from gpuscaler.model.metrics import Metric
from gpuscaler.model.state import Finished, State
from gpuscaler.reconcile.run import reconcile_since
from gpuscaler.sim.kubelets import Machine
from gpuscaler.sim.moto_session import refusal
from tests.builders import NOW, World, group, idle_for, minutes, once, our_taints, pod, seconds, submit

pytestmark = pytest.mark.slow

RUNBOOK = (Path(__file__).parents[2] / "docs/runbook.md").read_text(encoding="utf-8")


@pytest.fixture
def running(monkeypatch, tmp_path):
    """Return a context in which a world is simulated, and the commands reach it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prod.yaml").write_text("cluster: prod")

    @contextmanager
    def simulate(world, **machines):
        with world.simulated(**machines) as sim:
            monkeypatch.setattr(live, "connect", lambda *_, **__: sim.clients)
            yield sim

    return simulate


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:])
    assert result.exit_code == status, result.output
    return result.output


def commands_under(heading):
    section = RUNBOOK.partition(f"{heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"^ *(gpuscaler .*)$", "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)), re.MULTILINE)


def with_an_idle_node(**settings):
    world = World(group("t4"), **settings)
    world.join("t4", **idle_for(minutes(9)))
    return world


def run_into_a_removal(sim):
    def deny(_):
        raise refusal("AccessDenied", "denied")

    sim.account.answers["TerminateInstanceInAutoScalingGroup"] = deny
    sim.run(seconds(70))


def test_the_runbooks_pause_outlasts_the_state_and_resume_lets_the_launch_go(running):
    pausing, _, resuming = commands_under("## How to pause")
    with running(World(group("t4"))) as sim:
        assert "paused until 14:00 UTC" in run(pausing)
        submit(sim, pod("asr"))
        sim.run(minutes(2))
        sim.api.remove("configmaps", sim.api.find("configmaps", "state", "gpuscaler"))
        sim.run(minutes(2))

        assert sim.launched() == {}
        assert "Paused: no node is launched" in run("gpuscaler plan")
        assert "gpuscaler resume" in run("gpuscaler explain ml/asr")
        assert [each.fix for each in groups.paused(live.snapshot_of(sim.clients))] == ["gpuscaler resume"]
        assert "Resumed" in run(resuming)
        sim.run(seconds(15))
        assert sim.plans[-1].metrics[Metric.PAUSED] == (0,)
        assert sim.account.groups["t4"].desired == 1
        assert "no pause" in run(resuming)


def test_a_pause_warns_that_an_earlier_release_ignores_it(running):
    world = World(group("t4"))
    world.state = State(finished=Finished(began=NOW, queue="queue"))
    with running(world) as sim:
        assert "earlier release" in run("gpuscaler pause --for 1h")
        sim.run(minutes(1.5))
        assert "earlier release" not in run("gpuscaler pause --for 1h")


@pytest.mark.parametrize("flags", ["", "--for 0s", "--for 2d", "--for -1h", "--for 721h"])
def test_a_pause_needs_an_end(flags):
    run(f"gpuscaler pause {flags}", status=2)


def test_a_pause_takes_hold_between_a_decision_and_its_actions(running):
    with running(World(group("t4"), group("big", "g4dn.12xlarge", maximum=1))) as sim:
        submit(sim, pod("llm", 4), pod("asr"))
        once(sim, "after", "autoscaling:SetDesiredCapacity", lambda: pause(sim.clients, minutes(9), False))
        sim.run(minutes(3))

        assert sim.launched() == {"big": 1}


def test_a_node_that_is_being_stopped_is_given_back(running):
    with running(with_an_idle_node(scaleDown="stop")) as sim:
        once(sim, "after", "autoscaling:EnterStandby", lambda: pause(sim.clients, minutes(30), False))
        sim.run(minutes(6))

        assert sim.plans[-1].pause
        assert (sim.sizes(), our_taints(sim), sim.plans[-1].nodes[0].state) == ({"t4": 1}, [], "idle")


def as_a_dry_run(sim):
    return replace(sim.clients, settings=sim.clients.settings.model_copy(update={"dry_run": True}))


def test_a_dry_run_that_is_switched_on_during_a_removal_lifts_our_taints(running):
    with running(with_an_idle_node()) as sim:
        run_into_a_removal(sim)
        assert our_taints(sim) == ["gpuscaler/leaving"]
        sim.clients = as_a_dry_run(sim)
        sim.run(minutes(2))

        assert (our_taints(sim), sim.sizes()) == ([], {"t4": 1})


def test_a_dry_run_leaves_the_taints_of_a_live_gpuscaler_until_that_has_stopped(running):
    with running(with_an_idle_node()) as sim:
        run_into_a_removal(sim)
        reconcile_since(as_a_dry_run(sim), "another queue", sim.timeline.now())
        assert our_taints(sim) == ["gpuscaler/leaving"]
        sim.timeline.sleep(40)
        reconcile_since(as_a_dry_run(sim), "another queue", sim.timeline.now())

        assert our_taints(sim) == []


def test_the_runbook_leads_from_an_open_breaker_to_the_fix(running):
    plan, explain, close = commands_under("## BreakerOpen")
    with running(World(group("t4"), startupTimeout="3m").submit(pod("asr")), t4={"plugin_after": "never"}) as sim:
        sim.run(minutes(14))
        assert (sim.launched(), sim.sizes(), sim.plans[-1].metrics[Metric.BREAKERS]) == ({"t4": 3}, {}, (1,))
        assert live.snapshot_of(as_a_dry_run(sim)).state.launch_histories["t4"].until

        [(name, node)] = re.findall(
            r"error +group (\S+) has had 3 nodes fail.* node/([\w-]+)", " ".join(run(plan).split())
        )
        diagnosis = run(explain.replace("NAME", node))
        assert "has been removed" in diagnosis
        assert "plugin" in diagnosis
        assert run(explain.replace("NAME", diagnosis.split()[0])) == diagnosis
        assert "there are t4" in run(close, status=2)

        sim.kubelets.machines["t4"] = Machine()
        # The command runs while a reconcile holds the lease, and has yet to write the state.
        once(sim, "after", "autoscaling:DescribeAutoScalingGroups", lambda: run(close.replace("GROUP", name)))
        sim.run(minutes(5))

        assert (sim.running(), sim.plans[-1].metrics[Metric.BREAKERS]) == (["ml/asr"], (0,))
        assert not any("returns its messages" in entry[2] for entry in sim.timeline.entries)
