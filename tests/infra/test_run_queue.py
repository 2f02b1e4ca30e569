from pathlib import Path

import yaml

from gpuscaler_cdk.rules import PATTERNS


def test_the_queue_for_run_gets_the_events_that_the_stacks_does():
    template = yaml.safe_load((Path(__file__).parents[2] / "infra/run-queue.yaml").read_text())

    patterns = template["Resources"]["Rule"]["Properties"]["EventPattern"]["$or"]

    assert [(each["source"], each["detail-type"], each.get("detail")) for each in patterns] == [
        (each.source, each.detail_type, each.detail) for each in PATTERNS.values()
    ]
