"""The function that takes the queue."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpuscaler.handlers.batch import handle_batch
from gpuscaler.handlers.metrics import publish
from gpuscaler.handlers.wiring import wired
from gpuscaler.log import logger


@logger.inject_lambda_context(log_event=False)
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    system, queue = wired()
    outcome = handle_batch(event, system, queue)
    publish(outcome, str(system.settings.cluster))
    return outcome.response()
