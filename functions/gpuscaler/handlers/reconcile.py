"""The Lambda function that receives the queue's messages and reconciles."""

# ruff: noqa: E402
import gc

# Modules and decoded pods are no garbage, and at the default threshold searching them takes most of a large read.
gc.set_threshold(500_000)

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpuscaler.handlers.dependencies import dependencies
from gpuscaler.handlers.metrics import publish
from gpuscaler.handlers.sqs_batch import handle_batch
from gpuscaler.log import logger


@logger.inject_lambda_context(log_event=False)
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    clients, queue = dependencies()
    outcome = handle_batch(event, clients, queue, context.get_remaining_time_in_millis() / 1000)
    publish(outcome, str(clients.settings.cluster))
    return outcome.response()
