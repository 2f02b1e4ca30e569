"""One page for a cluster: its alarms, demand, nodes and cost, gpuscaler's own health, and cost by namespace."""

from collections.abc import Sequence

from aws_cdk import Aws
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from gpuscaler.model import usage_line
from gpuscaler.model.metrics import Metric
from gpuscaler_cdk.alarms import metric
from gpuscaler_cdk.target import Target

_GRAPHS = {
    "Paused": ("Maximum", [Metric.PAUSED]),
    "Pods without a node": ("Maximum", [Metric.PENDING_PODS, Metric.BLOCKED_PODS]),
    "Longest blocked pod (s)": ("Maximum", [Metric.LONGEST_BLOCKED, Metric.LONGEST_SHORTAGE]),
    "Time to a launch and to a usable node (s)": ("Average", [Metric.TO_LAUNCH, Metric.TO_USABLE]),
    "Nodes": ("Maximum", [Metric.STARTING, Metric.READY, Metric.IDLE, Metric.UNHEALTHY, Metric.BROKEN_GPUS]),
    "Outdated nodes": ("Maximum", [Metric.OUTDATED, Metric.REPLACING, Metric.STOPPED_ROLLOUTS]),
    "USD an hour": ("Average", [Metric.HOURLY_COST, Metric.IDLE_COST]),
    "What holds launches and repairs back": ("Maximum", [Metric.BREAKERS, Metric.COST_LIMIT, Metric.FLEET_FAILING]),
    "Billed, and needing a person": ("Maximum", [Metric.STRANDED, Metric.UNMATCHED]),
    "Actions that keep failing": ("Maximum", [Metric.FAILING_ACTIONS]),
    "Reconciles": ("Sum", [Metric.RECONCILES, Metric.FAILURES]),
}
# A metric for each namespace would be billed for each. Reconciles are unevenly spaced, so a line's rate is weighed by
# the seconds since the one before. A long line has more than the 200 fields that Logs Insights discovers by itself.
_COSTS = [
    f'filter @message like /"{usage_line.KEY}":/',
    "fields jsonParse(@message) as line",
    f"filter line.{usage_line.KEY}.version = {usage_line.VERSION}",
    f"unnest line.{usage_line.KEY}.costs into item",
    f"fields item.namespace as namespace, item.hourly * line.{usage_line.KEY}.seconds / 3600 as cost",
]
_COST_QUERIES = {
    "USD by namespace": [*_COSTS, "stats sum(cost) as USD by namespace", "sort USD desc"],
    "USD by namespace and hour": [*_COSTS, "stats sum(cost) as USD by namespace, bin(1h)"],
}


def add_dashboard(
    scope: Construct,
    target: Target,
    alarms: Sequence[cloudwatch.IAlarm],
    *,
    reconcile: lambda_.Function,
    queue: sqs.IQueue,
) -> None:
    graphs = {
        title: [metric(target, name, statistic) for name in names] for title, (statistic, names) in _GRAPHS.items()
    }
    graphs["Longest reconcile (ms)"] = [reconcile.metric_duration(statistic="Maximum")]
    graphs["Oldest message (s)"] = [queue.metric_approximate_age_of_oldest_message()]
    from_zero = cloudwatch.YAxisProps(min=0, show_units=False)
    # Off EKS, a token may turn out to hold characters that a dashboard's name cannot.
    can_name = target.is_on_eks or not target.is_token
    cloudwatch.Dashboard(
        scope,
        "Dashboard",
        # An account's dashboards share one namespace across regions.
        dashboard_name=f"{target.stack_name}-{Aws.REGION}" if can_name else None,
        widgets=[
            [cloudwatch.AlarmStatusWidget(title="Alarms", alarms=alarms, width=24)],
            [
                cloudwatch.GraphWidget(title=title, left=lines, left_y_axis=from_zero, width=8)
                for title, lines in graphs.items()
            ],
            [
                cloudwatch.LogQueryWidget(
                    title=title,
                    log_group_names=[reconcile.log_group.log_group_name],
                    query_lines=lines,
                    view=cloudwatch.LogQueryVisualizationType.BAR,
                    width=12,
                )
                for title, lines in _COST_QUERIES.items()
            ],
        ],
    )
