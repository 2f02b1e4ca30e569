import json

import pytest

from tests.builders import NOW, World, group, minutes, pod, submit

SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}


def products(prices):
    def answer(request):
        name = next(each["Value"] for each in request["Filters"] if each["Field"] == "instanceType")
        terms = {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": str(prices[name])}}}}}}
        return {"PriceList": ["{}", json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})]}

    return answer


@pytest.fixture
def sim():
    with World(group("t4"), group("l4", "g6.xlarge")).simulated() as sim:
        sim.account.answers["GetProducts"] = products({"g4dn.xlarge": 0.9, "g6.xlarge": 0.8})
        yield sim


def test_live_prices_replace_the_bundled_ones_and_are_asked_for_once(sim):
    sim.run(minutes(3))
    submit(sim, pod("asr"))
    sim.run(minutes(1))

    assert sim.launched() == {"l4": 1}
    assert sim.timeline.calls.count("pricing:GetProducts") == 2


def test_no_launch_waits_for_a_price(sim):
    submit(sim, pod("asr"))
    sim.run(minutes(1))

    calls = sim.timeline.calls
    assert calls.index("autoscaling:SetDesiredCapacity") < calls.index("pricing:GetProducts")


def test_the_last_good_prices_outlast_a_failing_api(sim):
    sim.run(minutes(1))
    del sim.account.answers["GetProducts"]
    sim.timeline.sleep(25 * 3600)
    sim.run(minutes(3))

    assert {each.name: each.hourly_price for each in sim.plans[-1].groups} == {"t4": 0.9, "l4": 0.8}
    assert sim.timeline.calls.count("pricing:GetProducts") == 3


def test_a_spot_group_is_priced_by_its_dearest_zone():
    def history(request):
        price = {"us-east-1a": "0.2", "us-east-1b": "0.3"}[request["AvailabilityZone"]]
        return {
            "SpotPriceHistory": [
                {"Timestamp": NOW, "SpotPrice": price},
                {"Timestamp": NOW - minutes(9), "SpotPrice": "9"},
            ]
        }

    with World(group("spot", zones=["us-east-1a", "us-east-1b"], template=SPOT)).simulated() as sim:
        sim.account.answers["DescribeSpotPriceHistory"] = history
        sim.run(minutes(2))

        assert sim.plans[-1].groups[0].hourly_price == 0.3
