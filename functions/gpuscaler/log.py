"""The one logger: JSON lines on standard error."""

import sys

from aws_lambda_powertools import Logger

logger = Logger(service="gpuscaler", stream=sys.stderr, utc=True)
