"""Only an error that is known to be about a group closes it. Any other is retried, for a while."""

import pytest

from gpuscaler.errors import RefusedError, UnavailableError
from gpuscaler.sim.moto_session import refusal
from tests.builders import World, group, minutes, once, pod, seconds
from tests.reconcile.test_interruptions import running_on_spot, warn

RESIZE, TEMPLATE = "autoscaling:SetDesiredCapacity", "ec2:DescribeLaunchTemplateVersions"
PASSING = [
    refusal("SignatureDoesNotMatch", "no", 403),
    refusal("InvalidClientTokenId", "no", 403),
    refusal("RequestTimeout", "no"),
    refusal("NeverHeardOf", "no"),
    refusal("", "a proxy's page", 403),
    refusal("InternalFailure", "no", 500),
]


@pytest.fixture
def sim():
    with World(group("cheap"), group("dear", "g5.12xlarge")).submit(pod("asr")).simulated() as sim:
        yield sim


def fail_for_cheap(sim, operation, error):
    """Fail each such call that names the cheap group or its template."""
    names = {"cheap", sim.account.groups["cheap"].describe()["LaunchTemplate"]["LaunchTemplateId"]}
    answer = sim.account.answer

    def failing(service, called, given):
        if f"{service}:{called}" == operation and names & set(map(str, given.values())):
            raise error
        return answer(service, called, given)

    sim.account.answer = failing
    return lambda: setattr(sim.account, "answer", answer)


@pytest.mark.parametrize("error", PASSING, ids=lambda error: error.response["Error"]["Code"])
@pytest.mark.parametrize("call", [RESIZE, TEMPLATE])
def test_an_error_of_aws_that_passes_buys_no_dearer_node(sim, call, error):
    sim.timeline.after(seconds(100), fail_for_cheap(sim, call, error))
    sim.run(minutes(4))

    assert sim.launched() == {"cheap": 1}


def test_a_spot_node_is_drained_while_the_template_of_another_group_cannot_be_read():
    with running_on_spot(group("cheap", "g6.xlarge")) as sim:
        fail_for_cheap(sim, TEMPLATE, refusal("NeverHeardOf", "no"))
        warn(sim)
        sim.run(seconds(15))

        assert "POST pods/eviction" in sim.timeline.calls
        assert sim.launched() == {}


@pytest.mark.parametrize("code", ["401", "403", "422", "429"])
def test_a_refused_write_of_the_intent_is_retried_within_seconds(sim, code):
    once(sim, "after", "LIST daemonsets", lambda: once(sim, "before", "PUT configmaps", RefusedError("no", code)))
    sim.run(seconds(5))

    assert {name: asg.desired for name, asg in sim.account.groups.items()} == {"cheap": 1, "dear": 0}


def test_the_api_server_closes_no_group_however_long_it_refuses_the_intent(sim):
    request = sim.api.request

    def refuse_intents(method, path, query, body=None):
        if '"replaces"' in str(body) and sim.timeline.monotonic() < 400:
            raise RefusedError("too many requests", "429")
        return request(method, path, query, body)

    sim.api.request = refuse_intents
    sim.run(minutes(8))

    assert sim.launched() == {"cheap": 1}


@pytest.mark.parametrize(
    ("call", "code"),
    [(RESIZE, "ValidationError"), (RESIZE, "AccessDenied"), (TEMPLATE, "InvalidLaunchTemplateId.NotFound")],
)
def test_an_error_about_the_group_sends_the_pod_elsewhere_at_once(sim, call, code):
    fail_for_cheap(sim, call, refusal(code, "no"))
    sim.run(seconds(5))

    assert sim.account.groups["dear"].desired == 1


@pytest.mark.parametrize(
    "error", [refusal("NeverHeardOf", "no"), UnavailableError("timed out")], ids=["refused", "lost"]
)
@pytest.mark.parametrize("call", [RESIZE, TEMPLATE])
def test_a_group_that_fails_for_ever_holds_the_pod_for_three_minutes_even_across_cold_starts(sim, call, error):
    fail_for_cheap(sim, call, error)
    for _ in range(17):
        sim.clients = type(sim.clients)(sim.clients.settings, sim.clients.kube, sim.clients.aws, sim.timeline)
        sim.run(seconds(10))
    assert sim.account.groups["dear"].desired == 0

    sim.run(minutes(4))
    assert sim.launched() == {"dear": 1}


def test_a_cancellation_that_fails_for_ever_does_not_stop_launches_for_ever(sim):
    sim.account.groups["cheap"].failing = "We currently do not have sufficient capacity."
    sim.run(seconds(1))
    fail_for_cheap(sim, RESIZE, refusal("Throttling", "Rate exceeded"))
    sim.run(minutes(2))
    assert sim.account.groups["dear"].desired == 0

    sim.run(minutes(3))
    assert sim.account.groups["dear"].desired == 1
