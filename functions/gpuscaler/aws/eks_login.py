"""Finds how a function reaches its cluster: EKS's endpoint and token, or a kubeconfig stored as a secret."""

import base64
from typing import TYPE_CHECKING, Any

from gpuscaler.aws.clients import RETRIED, Aws, aws_errors
from gpuscaler.errors import UnavailableError

if TYPE_CHECKING:
    from types_boto3_secretsmanager import SecretsManagerClient
    from types_boto3_sts import STSClient

_CLUSTER_HEADER = "x-k8s-aws-id"


def eks_endpoint(aws: Aws, cluster: str) -> tuple[str, bytes]:
    """Return the API server's address and its certificate authority."""
    with aws_errors(f"describing the EKS cluster {cluster}"):
        found = aws.eks.describe_cluster(name=cluster)["cluster"]
    authority = found.get("certificateAuthority", {}).get("data")
    if not found.get("endpoint") or not authority:
        raise UnavailableError(f"the EKS cluster {cluster} has no endpoint yet; it is {found.get('status')}")
    return found["endpoint"], base64.b64decode(authority)


class EksTokens:
    """Signs EKS tokens: presigned GetCallerIdentity calls that name the cluster. Signing is local; none is cached."""

    def __init__(self, aws: Aws, cluster: str) -> None:
        def name_the_cluster(request: Any, **_: Any) -> None:
            request.headers[_CLUSTER_HEADER] = cluster

        with aws_errors("preparing to sign an EKS token"):
            self._sts: STSClient = aws.client("sts", RETRIED)
        self._sts.meta.events.register("before-sign.sts.GetCallerIdentity", name_the_cluster)

    def token(self) -> str:
        with aws_errors("signing an EKS token"):
            url = self._sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
        return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")


def read_secret(aws: Aws, name: str) -> bytes:
    with aws_errors(f"reading the secret {name}"):
        region = name.split(":")[3] if name.startswith("arn:") else None
        secrets: SecretsManagerClient = aws.client("secretsmanager", RETRIED, region)
        found = secrets.get_secret_value(SecretId=name)
    return found["SecretString"].encode() if "SecretString" in found else found["SecretBinary"]
