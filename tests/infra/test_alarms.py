import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from gpuscaler.errors import InputError
from gpuscaler.model.metrics import DIMENSION, NAMESPACE, Metric
from gpuscaler.model.settings import parse_settings

pytestmark = pytest.mark.xdist_group("cdk")

RUNBOOK = Path(__file__).parents[2] / "docs/runbook.md"


def alarms(stack):
    prefix, found = f"{stack.artifact.stack_name}-", stack.all("AWS::CloudWatch::Alarm").values()
    assert all(each["AlarmName"].startswith(prefix) for each in found)
    return {each["AlarmName"].removeprefix(prefix): each for each in found}


def arn_of(alarm):
    return f"arn:<AWS::Partition>:cloudwatch:<AWS::Region>:<AWS::AccountId>:alarm:{alarm['AlarmName']}"


def for_cloudwatch(policy):
    (found,) = (each for each in policy["Statement"] if each["Principal"] == {"Service": "cloudwatch.amazonaws.com"})
    assert found["Effect"] == "Allow"
    return found


def test_each_alarm_points_to_its_own_entry_in_the_runbook(stack):
    assert set(re.findall(r"^## (\w+)$", RUNBOOK.read_text(), re.M)) == alarms(stack).keys()
    assert all(each["AlarmDescription"].endswith(f"runbook.md#{name.lower()}") for name, each in alarms(stack).items())


def test_silence_raises_the_alarm_for_reconciles(stack):
    alarm = alarms(stack)["NoReconcile"]
    watched, source = alarm["Metrics"]
    stat = source["MetricStat"]

    assert (watched["Expression"], source["ReturnData"]) == (f"FILL({source['Id']}, 0)", False)
    assert (stat["Metric"]["MetricName"], stat["Stat"]) == (Metric.RECONCILES, "Sum")
    assert (alarm["ComparisonOperator"], alarm["Threshold"]) == ("LessThanThreshold", 1)
    assert (alarm["TreatMissingData"], stat["Period"] * alarm["EvaluationPeriods"]) == ("breaching", 600)


@pytest.mark.parametrize(
    ("name", "metric", "threshold"),
    [
        ("BreakerOpen", Metric.BREAKERS, 1),
        ("PodBlocked", Metric.LONGEST_BLOCKED, 3600),
        ("BrokenGpu", Metric.BROKEN_GPUS, 1),
        ("CapacityShortage", Metric.LONGEST_SHORTAGE, 900),
        ("CostLimit", Metric.COST_LIMIT, 1),
        ("FleetFailing", Metric.FLEET_FAILING, 1),
        ("InstanceUnmatched", Metric.UNMATCHED, 1),
        ("ActionFailing", Metric.FAILING_ACTIONS, 1),
        ("RolloutStopped", Metric.STOPPED_ROLLOUTS, 1),
    ],
)
def test_an_alarm_watches_its_clusters_gauge_and_silence_does_not_clear_it(private, name, metric, threshold):
    alarm = alarms(private)[name]

    assert (alarm["Namespace"], alarm["MetricName"], alarm["Statistic"]) == (NAMESPACE, metric, "Maximum")
    assert alarm["Dimensions"] == [{"Name": DIMENSION, "Value": "ml_private"}]
    assert (alarm["ComparisonOperator"], alarm["Threshold"]) == ("GreaterThanOrEqualToThreshold", threshold)
    assert alarm["TreatMissingData"] == "ignore"


def test_a_stranded_node_raises_its_alarm_only_when_it_has_lasted(stack, private):
    for each, seconds in (stack, 3600), (private, 1500):
        alarm = alarms(each)["NodeStranded"]

        assert (alarm["MetricName"], alarm["Statistic"], alarm["Threshold"]) == (Metric.STRANDED, "Minimum", 1)
        assert (alarm["TreatMissingData"], alarm["Period"] * alarm["EvaluationPeriods"]) == ("ignore", seconds)


def test_a_wait_that_cloudwatch_would_refuse_is_refused_in_the_settings():
    with pytest.raises(InputError, match=r"strandedFor.*at most 24h"):
        parse_settings(b"stack: {alarms: {strandedFor: 24h1m}}")


def test_the_alarms_on_aws_metrics_watch_the_right_resources(stack):
    def watched(name):
        return stack[alarms(stack)[name]["Dimensions"][0]["Value"]]

    assert watched("DeadLetters") is stack[stack.dead_letter_url]
    assert watched("WatchFailing") is stack.function("watch")


def test_every_alarm_and_recovery_reaches_the_subscribers(private):
    topics = [private.outputs["AlarmTopicArn"], *private.settings.stack.alarms.topics]

    assert all(each["AlarmActions"] == each["OKActions"] == topics for each in alarms(private).values())
    assert list(private.all("AWS::SNS::Subscription").values()) == [
        {"Endpoint": "platform@example.com", "Protocol": "email", "TopicArn": topics[0]}
    ]


def test_cloudwatch_may_use_the_topics_key_and_publish_every_alarm(stack):
    topic = stack.outputs["AlarmTopicArn"]
    (policy,) = (each for each in stack.all("AWS::SNS::TopicPolicy").values() if each["Topics"] == [topic])
    on_key = for_cloudwatch(stack[stack[topic]["KmsMasterKeyId"]]["KeyPolicy"])
    on_topic = for_cloudwatch(policy["PolicyDocument"])

    assert set(on_key["Action"]) == {"kms:Decrypt", "kms:GenerateDataKey*"}
    assert on_topic["Action"] == "sns:Publish"
    for alarm in alarms(stack).values():
        assert fnmatchcase(arn_of(alarm), on_topic["Condition"]["ArnLike"]["aws:SourceArn"])


def test_the_dashboard_weighs_each_namespaces_cost_by_time_from_the_reconcile_functions_log(stack):
    (dashboard,) = stack.all("AWS::CloudWatch::Dashboard").values()
    widgets = json.loads(dashboard["DashboardBody"])["widgets"]
    queries = [each["properties"]["query"] for each in widgets if each["type"] == "log"]

    assert len(queries) == 2
    for query in queries:
        assert query.startswith(f"SOURCE '{stack.outputs['ReconcileLogs']}' | filter @message like")
        assert "item.hourly * line.usage.seconds / 3600" in query


def test_the_dashboard_shows_every_metric_of_its_cluster_and_every_alarm(stack):
    (dashboard,) = stack.all("AWS::CloudWatch::Dashboard").values()
    status, *graphs = (each["properties"] for each in json.loads(dashboard["DashboardBody"])["widgets"])

    ours = {tuple(line[1:4]) for graph in graphs for line in graph.get("metrics", ()) if line[0] == NAMESPACE}
    assert ours == {(metric, DIMENSION, "prod") for metric in Metric}
    assert status["alarms"] == list(map(arn_of, alarms(stack).values()))
