"""Replies that are not AWS's, through botocore's own parsers and retries."""

from types import SimpleNamespace

import boto3
import pytest
from botocore.awsrequest import AWSResponse

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.errors import RefusedError, UnavailableError

PAGES = [b"<html><body>Hello</body></html>", b"<!DOCTYPE html><html><hr></html>", b"upstream error", b"", b"[]"]
CALLS = {
    "query": lambda aws: aws.resizing.describe_auto_scaling_groups(),
    "query with no result": lambda aws: aws.resizing.set_desired_capacity(AutoScalingGroupName="a", DesiredCapacity=1),
    "ec2": lambda aws: aws.ec2_once.describe_instances(),
    "json": lambda aws: aws.quotas.get_service_quota(ServiceCode="ec2", QuotaCode="L-1"),
    "rest-json": lambda aws: aws.eks.describe_nodegroup(clusterName="a", nodegroupName="b"),
}


@pytest.fixture(scope="module")
def answered():
    """Return clients whose requests are never sent, and the list of the replies that they get instead."""
    session, replies = boto3.Session(region_name="us-east-1"), []

    def reply(request, **_):
        status, body = replies.pop(0) if len(replies) > 1 else replies[0]
        return AWSResponse(request.url, status, {}, SimpleNamespace(stream=lambda: [body]))

    session.events.register("before-send", reply)
    return Aws(session), replies


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)


@pytest.mark.parametrize("status", [200, 403, 500])
@pytest.mark.parametrize("call", CALLS)
def test_a_page_in_place_of_a_reply_leaves_the_outcome_unknown(answered, call, status):
    aws, replies = answered
    for page in PAGES:
        replies[:] = [(status, page)]
        with pytest.raises(UnavailableError) as raised, aws_errors("the call"):
            CALLS[call](aws)

        assert not isinstance(raised.value, RefusedError)


@pytest.mark.parametrize("page", PAGES)
def test_a_read_that_meets_a_gateways_error_page_is_retried(answered, page):
    aws, replies = answered
    whole = b'<?xml version="1.0"?>\n<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>'
    replies[:] = [(502, page), (200, whole)]

    assert aws.ec2.describe_instances()["Reservations"] == []
