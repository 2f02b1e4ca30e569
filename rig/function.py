"""A small model of Lambda: one warm process that invokes a handler by its dotted name.

python -m rig.function HANDLER            one scheduled invocation
python -m rig.function HANDLER QUEUE_URL  an event source mapping with partial batch responses
"""

import pkgutil
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any

import boto3

from rig.cluster import Json

Handler = Callable[[Json, "Context"], Any]


class Context:
    function_name = "rig"
    memory_limit_in_mb = 1024
    invoked_function_arn = "arn:aws:lambda:us-east-1:123456789012:function:rig"

    def __init__(self, timeout: float = 120) -> None:
        self.aws_request_id = str(uuid.uuid4())
        self._deadline = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.monotonic()) * 1000)


def take_queue(handler: Handler, url: str) -> None:
    sqs = boto3.client("sqs")
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    while True:
        reply = sqs.receive_message(
            QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=1, MessageSystemAttributeNames=["All"]
        )
        records: list[Json] = [
            {
                "messageId": message["MessageId"],
                "receiptHandle": message["ReceiptHandle"],
                "body": message["Body"],
                "attributes": message["Attributes"],
                "messageAttributes": {},
                "eventSource": "aws:sqs",
                "eventSourceARN": arn,
            }
            for message in reply.get("Messages", ())
        ]
        if not records:
            continue
        failed = {
            failure["itemIdentifier"] for failure in handler({"Records": records}, Context())["batchItemFailures"]
        }
        for record in records:
            if record["messageId"] not in failed:
                sqs.delete_message(QueueUrl=url, ReceiptHandle=record["receiptHandle"])


if __name__ == "__main__":
    if len(sys.argv) > 2:
        take_queue(pkgutil.resolve_name(sys.argv[1]), sys.argv[2])
    else:
        pkgutil.resolve_name(sys.argv[1])({}, Context())
