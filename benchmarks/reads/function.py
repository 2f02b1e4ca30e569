"""One warm reconcile function. For each line of input it handles that message, and prints what that took."""

import json
import sys
import time

from gpuscaler.handlers.reconcile import handler
from rig.function import Context


def main() -> None:
    for body in sys.stdin:
        attributes = {"SentTimestamp": str(int(time.time() * 1000)), "ApproximateReceiveCount": "1"}
        record = {"messageId": "1", "receiptHandle": "1", "body": body, "attributes": attributes, "eventSourceARN": "q"}
        cpu, wall = time.process_time(), time.perf_counter()
        response = handler({"Records": [record]}, Context(timeout=900))  # type: ignore[arg-type]
        assert not response["batchItemFailures"]
        print("took", json.dumps([time.process_time() - cpu, time.perf_counter() - wall]), flush=True)


if __name__ == "__main__":
    main()
