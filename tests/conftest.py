import os

import pytest
from hypothesis import settings

from gpuscaler.log import logger

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")

OFFLINE = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "KUBECONFIG": os.devnull,
    "CDK_DISABLE_CLI_TELEMETRY": "true",
    "CDK_NOTICES": "false",
    "JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION": "1",
}


@pytest.fixture(autouse=True, scope="session")
def _no_real_account():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "CDK_", "POWERTOOLS_"))]:
            patch.delenv(name)
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def _log_level():
    """Some commands silence the log, which would hide it from the tests that follow them."""
    level = logger.log_level
    yield
    logger.setLevel(level)
