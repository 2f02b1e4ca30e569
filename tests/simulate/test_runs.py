import random
from dataclasses import replace

import pytest

from gpuscaler.model.settings import Settings, parse_settings
from gpuscaler.predict.node_template import predict
from gpuscaler.simulate import scaler
from gpuscaler.simulate.gpu_models import types_with
from gpuscaler.simulate.offers import DEFAULT_TYPES, default_offers, offers_of
from gpuscaler.simulate.outcome import bill, bill_by_namespace, figures, means, purchases, wait
from gpuscaler.simulate.scaler import Scaler
from gpuscaler.simulate.workload import Job
from gpuscaler.simulate.world import Conditions, TraceWorld

T4 = 0.526


def job(start=0, duration=3600, gpus=1, cpu=500):
    return Job(start, duration, gpus, cpu, 1024)


def busy_hour():
    chance = random.Random(1)
    return [job(chance.randrange(3600), chance.randrange(10, 900), chance.choice((0.25, 0.5, 1))) for _ in range(40)]


def run(jobs, settings="{}", types=("g4dn.xlarge",), policy=Scaler, **conditions):
    given = Conditions(**conditions)
    world = TraceWorld(jobs, offers_of(types, given.slices, given.spot_loss > 0), given)
    world.run(policy(world, parse_settings(settings.encode())))
    return world


def test_a_job_pays_for_its_nodes_start_its_own_time_and_the_idle_timeout():
    world = run([job()], boot=100, plugin=200)

    assert wait(world, 1) == 1 + 300
    assert len(world.history) == 1
    assert world.spending.starting == pytest.approx(T4 * 300 / 3600)
    assert world.spending.held == pytest.approx(T4)
    # It ends at 3901 s, is seen idle at 3960, tainted at 4260 and ended at 4264.
    assert world.spending.empty == pytest.approx(T4 * (4264 - 3901) / 3600)


def test_a_longer_idle_timeout_trades_money_for_waiting():
    jobs = [job(0, 60), job(1200, 60)]
    short, long = run(jobs), run(jobs, "idleTimeout: 30m")

    assert [pod.waited for pod in short.pods] == [121, 121]
    assert [pod.waited for pod in long.pods] == [121, 0]
    assert bill(long) > bill(short)


def test_slices_let_small_jobs_share_a_gpu():
    jobs = [job(gpus=0.25)] * 4

    assert bill(run(jobs, slices=4)) == pytest.approx(bill(run(jobs)) / 4)


def test_steering_lets_an_empty_node_go():
    jobs = [job(gpus=0.5), job(duration=60), job(start=300, gpus=0.5)]
    spread = run(jobs, "steerPods: false", slices=2)

    assert all(each.ended > 3600 for each in spread.history)
    assert min(each.ended for each in run(jobs, slices=2).history) < 600


def test_a_cost_limit_makes_jobs_take_turns():
    world = run([job(), job()], "maxHourlyCost: 0.6")

    assert [pod.waited for pod in world.pods] == [121, 3721]


def test_jobs_that_never_run_or_fit_no_type_are_counted():
    shown = figures(run([job(), job(gpus=2)], "maxHourlyCost: 0.1"))

    assert [str(shown[row]) for row in ("Bill", "Pods never finished", "Jobs that fit no type")] == ["$0.00", "1", "1"]


def test_a_shortage_sends_jobs_to_another_type():
    jobs, types = [job(hour * 3600, 60) for hour in range(8)], ("g4dn.xlarge", "g4dn.2xlarge", "g6.xlarge")
    calm, short = run(jobs, types=types), run(jobs, types=types, shortage=0.4)

    assert {each.offer.name for each in calm.history} == {"g4dn.xlarge"}
    assert {each.offer.name for each in short.history} > {"g4dn.xlarge"}
    assert short.finished == 8
    assert wait(short, 0.5) < 130


def test_a_job_outlives_its_spot_nodes_and_the_seed_repeats_the_run():
    first, again, other = (run([job(duration=7200)], spot_loss=2, seed=seed) for seed in (1, 1, 2))

    assert (first.finished, first.evicted) == (1, 0)
    assert first.interrupted > 0
    assert first.spending.held == pytest.approx(2 * T4)
    assert figures(first) == figures(again) != figures(other)


def test_the_bill_is_what_the_nodes_cost_from_launch_to_end():
    world = run(busy_hour(), types=("g4dn.xlarge", "g6.xlarge"), slices=4, spot_loss=1, shortage=0.2)

    assert world.finished == 40
    assert bill(world) == pytest.approx(sum(m.offer.price * (m.ended - m.launched) / 3600 for m in world.history))


class EveryMinute(Scaler):
    def _woken(self, time, urgent):
        self._due.remove((time, urgent))
        self.reconcile()
        self._tick_after(time)


def test_passing_over_quiet_ticks_changes_nothing():
    assert figures(run(busy_hour(), slices=4)) == figures(run(busy_hour(), slices=4, policy=EveryMinute))


def test_a_plotted_step_is_the_mean_over_its_time():
    assert means([(5, 20, 2), (0, 30, 1)], 0, 30, 3) == [2, 3, 1]


def test_headroom_buys_a_later_job_its_wait_and_ends_with_the_last_job():
    jobs = [job(duration=60), job(start=7200, duration=60)]
    headroom = "groups: {'*': {headroom: {pods: 1, requests: {nvidia.com/gpu: 1}, hours: '01:30-03:00'}}}"

    plain, ready = run(jobs), run(jobs, headroom)

    assert (plain.pods[1].waited, ready.pods[1].waited) == (121, 0)
    assert bill(ready) - bill(plain) == pytest.approx(T4 * 0.6, abs=T4 * 0.1)


def test_remembering_predictions_changes_nothing(monkeypatch):
    conditions = {"types": ("g4dn.xlarge", "g4dn.12xlarge"), "slices": 4}
    remembered = figures(run(busy_hour(), **conditions))
    monkeypatch.setattr(scaler, "Predictions", lambda: predict)

    assert figures(run(busy_hour(), **conditions)) == remembered


def test_boots_vary_within_their_spread_and_the_seed_repeats_them():
    first, again = ([pod.waited for pod in run([job()] * 5, boot_spread=10).pods] for _ in range(2))

    assert first == again
    assert len(set(first)) == 5
    assert all(111 <= waited <= 131 for waited in first)


def left_on_a_large_node(settings):
    jobs = [job(duration=600, gpus=4), job(start=800, duration=3 * 3600)]
    return run(jobs, settings, ("g4dn.xlarge", "g4dn.12xlarge"))


def test_consolidation_moves_a_job_from_a_large_node_and_bills_less():
    kept, moved = left_on_a_large_node("{}"), left_on_a_large_node("consolidate: all")
    big, small = moved.history[0], moved.history[-1]
    [eviction] = moved.pods[1].evictions

    assert (kept.evicted, figures(moved)["Evictions"].value, figures(moved)["  of the most-moved job"].value) == (
        0,
        1,
        1,
    )
    assert (big.offer.name, small.offer.name) == ("g4dn.12xlarge", "g4dn.xlarge")
    assert small.ready < eviction < big.ended < eviction + 15
    assert (moved.finished, moved.pods[1].waited) == (2, kept.pods[1].waited)
    assert bill(moved) < bill(kept) / 2


def test_a_node_is_billed_to_the_namespaces_that_hold_its_gpus():
    jobs = [Job(0, 7200, 2, 1000, 1024, "ml"), Job(0, 3600, 1, 1000, 1024, "demo")]
    world = TraceWorld(jobs, offers_of(["g4dn.12xlarge"], 1), Conditions())

    world.run(Scaler(world, Settings()))

    shares, price = bill_by_namespace(world), world.offers[0].price
    assert shares.namespaces == pytest.approx({"ml": 2 * price * 2 / 4, "demo": price / 4})
    assert shares.unallocated == pytest.approx(
        price * (world.history[0].ended - world.history[0].launched) / 3600 - price * 5 / 4
    )


def test_a_job_that_selects_a_model_gets_it_though_another_node_is_free():
    jobs = [job(duration=10), replace(job(start=200), namespace="ml", types=types_with("L4"))]

    world = run(jobs, types=("g4dn.xlarge", "g6.xlarge"))

    bought = purchases(world)
    assert [(each.type, list(each.namespaces)) for each in bought] == [
        ("g6.xlarge", ["ml"]),
        ("g4dn.xlarge", ["default"]),
    ]
    assert sum(each.cost for each in bought) == pytest.approx(bill(world))


def test_the_default_types_gain_the_cheapest_that_holds_each_job():
    jobs = [job(), Job(0, 60, 8, 64_000, 900 * 1024), replace(job(), types=types_with("A10G")), job(gpus=64)]

    assert [offer.type for offer in default_offers(jobs[:1], 1)] == list(DEFAULT_TYPES)
    assert [offer.type for offer in default_offers(jobs, 1)] == [*DEFAULT_TYPES, "g5.xlarge", "p4d.24xlarge"]
