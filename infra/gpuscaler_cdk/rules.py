"""The EventBridge events that start a reconcile. None can be filtered by tag, so a whole region's arrive."""

from aws_cdk import Duration
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_sqs as sqs
from constructs import Construct

PATTERNS = {
    "GroupActivity": events.EventPattern(
        source=["aws.autoscaling"],
        detail_type=[
            "EC2 Instance Launch Successful",
            "EC2 Instance Launch Unsuccessful",
            "EC2 Instance Terminate Successful",
            "EC2 Instance Terminate Unsuccessful",
        ],
    ),
    "SpotNotice": events.EventPattern(
        source=["aws.ec2"],
        detail_type=[
            "EC2 Spot Instance Interruption Warning",
            "EC2 Capacity Reservation Instance Interruption Warning",
            "EC2 Instance Rebalance Recommendation",
        ],
    ),
    "ScheduledChange": events.EventPattern(
        source=["aws.health"],
        detail_type=["AWS Health Event"],
        detail={"service": ["EC2"], "eventTypeCategory": ["scheduledChange"]},
    ),
}


def send_events_to(queue: sqs.IQueue, scope: Construct) -> None:
    to_queue = [targets.SqsQueue(queue)]
    events.Rule(scope, "Tick", schedule=events.Schedule.rate(Duration.minutes(1)), targets=to_queue)
    for name, pattern in PATTERNS.items():
        events.Rule(scope, name, event_pattern=pattern, targets=to_queue)
