"""An AWS account that is a moto server: it launches at once, ignores group limits, and knows no prices."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import urllib3
from botocore.config import Config

from rig.processes import LOOPBACK, Process, free_ports

REGION = "us-east-1"
CLUSTER = "rig"
RIG_AGENT = "test-rig"


@dataclass(frozen=True)
class Call:
    arrived: float
    """When the call arrived, by `time.time`."""
    action: str
    parameters: dict[str, str]


class Account:
    def __init__(self, endpoint: str, calls: Path) -> None:
        self.endpoint = endpoint
        self._calls = calls
        session = boto3.Session("testing", "testing", region_name=REGION)
        config = Config(user_agent_extra=RIG_AGENT)
        self.autoscaling = session.client("autoscaling", endpoint_url=endpoint, config=config)
        self.ec2 = session.client("ec2", endpoint_url=endpoint, config=config)
        self.secrets = session.client("secretsmanager", endpoint_url=endpoint, config=config)
        self.sqs = session.client("sqs", endpoint_url=endpoint, config=config)

    def environment(self) -> dict[str, str]:
        """Return the variables that send another process's AWS calls here, and nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def add_group(
        self,
        name: str,
        instance_type: str,
        *,
        desired: int = 0,
        maximum: int = 10,
        zones: Sequence[str] = (f"{REGION}a",),
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Create a group that gpuscaler may scale, unless `tags` say otherwise."""
        self.ec2.create_launch_template(
            LaunchTemplateName=f"{name}-nodes",
            LaunchTemplateData={"ImageId": "ami-12345678", "InstanceType": instance_type},  # type: ignore[typeddict-item]
        )
        all_tags = {"gpuscaler:cluster": CLUSTER, "gpuscaler:mode": "scale", **(tags or {})}
        self.autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchTemplate={"LaunchTemplateName": f"{name}-nodes", "Version": "$Latest"},
            MinSize=0,
            MaxSize=maximum,
            DesiredCapacity=desired,
            AvailabilityZones=zones,
            Tags=[{"Key": key, "Value": value, "PropagateAtLaunch": True} for key, value in all_tags.items()],
        )

    def launched(self) -> list[str]:
        """Return the type of every instance, including terminated ones."""
        reservations = self.ec2.describe_instances()["Reservations"]
        return sorted(instance["InstanceType"] for reservation in reservations for instance in reservation["Instances"])

    def calls(self) -> list[Call]:
        """Return the calls that other processes have made so far."""
        whole_lines = self._calls.read_text().split("\n")[:-1]
        return [Call(**json.loads(line)) for line in whole_lines]

    def resizes(self) -> list[tuple[str, int]]:
        """Return every SetDesiredCapacity so far, as the group and its new size."""
        asked = (call.parameters for call in self.calls() if call.action == "SetDesiredCapacity")
        return [(request["AutoScalingGroupName"], int(request["DesiredCapacity"])) for request in asked]

    def empty(self) -> None:
        urllib3.request("POST", f"{self.endpoint}/moto-api/reset", timeout=30)
        self._calls.write_text("")


@contextmanager
def moto_account(folder: Path) -> Iterator[Account]:
    (port,) = free_ports(1)
    calls = folder / "calls.jsonl"
    calls.touch()
    # The default images take moto seconds to load, after every reset.
    environment = {"PYTHONPATH": str(Path(__file__).parents[1]), "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
    with Process([sys.executable, "-m", "rig.moto_server", str(port), calls], folder / "moto.log", environment) as moto:
        account = Account(f"http://{LOOPBACK}:{port}", calls)
        moto.wait_until("moto listens", lambda: "Running on" in moto.output())
        yield account
