"""Read a range of time from a log group in CloudWatch Logs, oldest first."""

from datetime import UTC, datetime

from gpuscaler.aws.clients import RETRIED, Aws, aws_errors
from gpuscaler.history.log import Log
from gpuscaler.history.saved import MAX_LOG_BYTES, read_record
from gpuscaler.model import usage_line

MAX_PAGES = 2000
_PATTERN = f"?{usage_line.KEY} ?reason ?ERROR"
"""Any of these terms, which leaves out the metrics and Lambda's own lines. Every event and action has a reason."""


def read_log_group(aws: Aws, name: str, since: datetime, until: datetime, log: Log) -> None:
    size, reached = 0, since
    with aws_errors(f"reading the log group {name}"):
        paginator = aws.client("logs", RETRIED).get_paginator("filter_log_events")
        start, end = (max(0, int(time.timestamp() * 1000)) for time in (since, until))
        pages = paginator.paginate(logGroupName=name, startTime=start, endTime=end, filterPattern=_PATTERN)
        for number, page in enumerate(pages, 1):
            for event in page.get("events", ()):
                read_record(event["message"], log)
                size, reached = size + len(event["message"]), datetime.fromtimestamp(event["timestamp"] / 1000, UTC)
            if page.get("nextToken") and (number >= MAX_PAGES or size >= MAX_LOG_BYTES):
                log.cut_at = reached
                return
