import json

import pytest

from gpuscaler.model.settings import parse_settings

pytestmark = pytest.mark.xdist_group("cdk")


def rules_that_reach(stack, arn):
    rules = stack.all("AWS::Events::Rule")
    return {name: rule for name, rule in rules.items() if arn in [target["Arn"] for target in rule["Targets"]]}


def reaches_the_queue(stack, source, detail_type, detail):
    from moto.events.models import EventPattern

    event = {"source": source, "detail-type": detail_type, "detail": detail}
    patterns = [rule.get("EventPattern") for rule in rules_that_reach(stack, stack.queue_arn).values()]
    return any(EventPattern.load(json.dumps(pattern)).matches_event(event) for pattern in patterns if pattern)


def test_reconcile_takes_messages_without_delay_and_can_return_some(stack):
    (source,) = stack.all("AWS::Lambda::EventSourceMapping").values()

    assert source["EventSourceArn"] == stack.queue_arn
    assert stack[source["FunctionName"]] == stack.function("reconcile")
    assert not source.get("MaximumBatchingWindowInSeconds")
    assert source["FunctionResponseTypes"] == ["ReportBatchItemFailures"]


def test_concurrency_is_limited_without_a_reservation_that_a_new_account_would_refuse(stack):
    (source,) = stack.all("AWS::Lambda::EventSourceMapping").values()

    assert source["ScalingConfig"] == {"MaximumConcurrency": 2}
    assert not any("ReservedConcurrentExecutions" in each for each in stack.all("AWS::Lambda::Function").values())


def test_a_message_stays_hidden_while_a_reconcile_may_hold_it(stack):
    assert stack[stack.queue_url]["VisibilityTimeout"] > stack.function("reconcile")["Timeout"]


def test_a_message_returned_every_four_seconds_expires_before_it_is_dead_lettered(stack):
    queue = stack[stack.queue_url]

    assert queue["RedrivePolicy"]["deadLetterTargetArn"] == stack.dead_letter_arn
    assert queue["MessageRetentionPeriod"] / 4 < queue["RedrivePolicy"]["maxReceiveCount"]


def test_each_watch_lasts_until_the_next_has_begun(stack):
    watch = stack.function("watch")
    (permission,) = stack.all("AWS::Lambda::Permission").values()
    rule = stack[permission["SourceArn"]]

    assert stack[permission["FunctionName"]] == stack[rule["Targets"][0]["Arn"]] == watch
    assert rule["ScheduleExpression"] == "rate(5 minutes)"
    assert watch["Timeout"] - 10 >= 5 * 60 + 30


@pytest.mark.parametrize("function", ["reconcile", "watch"])
def test_a_function_is_told_its_settings_and_queues(stack, function):
    environment = stack.function(function)["Environment"]["Variables"]

    assert parse_settings(environment["GPUSCALER_SETTINGS"].encode()) == stack.settings
    assert environment["GPUSCALER_QUEUE_URL"] == stack.queue_url
    assert environment["GPUSCALER_DEAD_LETTER_URL"] == stack.dead_letter_url


def test_a_plain_scheduled_event_reaches_the_queue_every_minute(stack):
    (tick,) = (rule for rule in rules_that_reach(stack, stack.queue_arn).values() if "ScheduleExpression" in rule)

    assert tick["ScheduleExpression"] == "rate(1 minute)"
    assert tick["Targets"][0].keys() == {"Arn", "Id"}


def test_the_queue_admits_the_rules_that_feed_it_and_nothing_else(stack):
    (policy,) = (each for each in stack.all("AWS::SQS::QueuePolicy").values() if each["Queues"] == [stack.queue_url])
    allowed = [each for each in policy["PolicyDocument"]["Statement"] if each["Effect"] == "Allow"]

    senders = {each["Condition"]["ArnEquals"]["aws:SourceArn"] for each in allowed}
    assert senders == set(map(stack.arn, rules_that_reach(stack, stack.queue_arn)))
    assert all("sqs:SendMessage" in each["Action"] for each in allowed)


@pytest.mark.parametrize(
    ("source", "detail_type", "detail"),
    [
        ("aws.autoscaling", "EC2 Instance Launch Successful", {"AutoScalingGroupName": "t4"}),
        ("aws.autoscaling", "EC2 Instance Launch Unsuccessful", {"AutoScalingGroupName": "t4"}),
        ("aws.autoscaling", "EC2 Instance Terminate Successful", {"AutoScalingGroupName": "t4"}),
        ("aws.autoscaling", "EC2 Instance Terminate Unsuccessful", {"AutoScalingGroupName": "t4"}),
        ("aws.ec2", "EC2 Spot Instance Interruption Warning", {"instance-id": "i-1", "instance-action": "terminate"}),
        ("aws.ec2", "EC2 Instance Rebalance Recommendation", {"instance-id": "i-1"}),
        ("aws.health", "AWS Health Event", {"service": "EC2", "eventTypeCategory": "scheduledChange"}),
    ],
)
def test_news_of_capacity_reaches_the_queue(stack, source, detail_type, detail):
    assert reaches_the_queue(stack, source, detail_type, detail)


@pytest.mark.parametrize(
    ("source", "detail_type", "detail"),
    [
        ("aws.autoscaling", "AWS API Call via CloudTrail", {"eventName": "SetDesiredCapacity"}),
        ("aws.ec2", "EC2 Instance State-change Notification", {"instance-id": "i-1", "state": "running"}),
        ("aws.health", "AWS Health Event", {"service": "RDS", "eventTypeCategory": "scheduledChange"}),
        ("aws.health", "AWS Health Event", {"service": "EC2", "eventTypeCategory": "accountNotification"}),
    ],
)
def test_other_events_cost_no_reconcile(stack, source, detail_type, detail):
    assert not reaches_the_queue(stack, source, detail_type, detail)
