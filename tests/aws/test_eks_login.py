import base64
from urllib.parse import parse_qs, urlsplit

import boto3

from gpuscaler.aws.clients import Aws
from gpuscaler.aws.eks_login import EksTokens


def test_a_token_is_a_presigned_identity_call_that_signs_the_cluster_name():
    token = EksTokens(Aws(boto3.Session(region_name="eu-west-1")), "prod").token()

    assert "=" not in token
    url = urlsplit(base64.urlsafe_b64decode(token.removeprefix("k8s-aws-v1.") + "==").decode())
    query = parse_qs(url.query)
    assert url.hostname == "sts.eu-west-1.amazonaws.com"
    assert query["Action"] == ["GetCallerIdentity"]
    assert query["X-Amz-SignedHeaders"] == ["host;x-k8s-aws-id"]
