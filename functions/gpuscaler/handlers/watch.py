"""The Lambda function that watches pods and Nodes. A schedule starts the next invocation before this one ends."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpuscaler.handlers.dependencies import dependencies
from gpuscaler.handlers.watch_filters import watchers
from gpuscaler.kube.bounded_transport import BoundedTransport
from gpuscaler.log import logger

MARGIN = timedelta(seconds=10)


@logger.inject_lambda_context(log_event=False)
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    clients, queue = dependencies(BoundedTransport)
    until = clients.clock.now() + timedelta(milliseconds=context.get_remaining_time_in_millis()) - MARGIN
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda watcher: watcher.run(until), watchers(clients, queue)))
