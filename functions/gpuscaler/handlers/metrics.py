"""Log a batch's outcome as one line in the embedded metric format, from which CloudWatch takes the metrics."""

from aws_lambda_powertools.metrics import EphemeralMetrics

from gpuscaler.errors import LeaseBusyError
from gpuscaler.handlers.sqs_batch import BatchOutcome
from gpuscaler.model.metrics import DIMENSION, NAMESPACE, Metric


def publish(outcome: BatchOutcome, cluster: str) -> None:
    values = {Metric.RECONCILES: (1.0,), **outcome.plan.metrics} if outcome.plan else {}
    if outcome.error and not isinstance(outcome.error, LeaseBusyError):
        values[Metric.FAILURES] = (1.0,)
    if not values:
        return
    # An empty service keeps Powertools from adding a dimension that the alarms do not have.
    metrics = EphemeralMetrics(namespace=NAMESPACE, service="")
    metrics.add_dimension(DIMENSION, cluster)
    for metric, samples in values.items():
        for sample in samples:
            metrics.add_metric(metric.value, metric.unit, sample)
    metrics.flush_metrics()
