"""What users save from kubectl and the AWS CLI is read whole, or refused with the cause."""

import json
import os
import subprocess
import sys
from itertools import permutations, product

import pytest
import yaml

from gpuscaler.decide.pipeline import decide
from gpuscaler.errors import InputError
from gpuscaler.kube import kinds
from gpuscaler.model.settings import Settings
from gpuscaler.offline import dump
from gpuscaler.offline.dump import ClusterDump
from tests.builders import NOW, group, pod

TIME = "2026-12-01T11:00:00Z"
T4, L4, ASR = json.loads(json.dumps([group("t4")[0], group("l4")[0], pod("asr")]))
OUTPUTS = {
    "AutoScalingGroups": {"AutoScalingGroups": [T4]},
    "Activities": {"Activities": [{"AutoScalingGroupName": "t4", "StartTime": TIME, "StatusCode": "Failed"}]},
    "Reservations": {"Reservations": [{"Instances": [{"InstanceId": "i-1", "LaunchTime": TIME}]}]},
    "nodegroup": {"nodegroup": {"nodegroupName": "t4"}},
    "pods": {"apiVersion": "v1", "items": [ASR], "kind": "List", "metadata": {"resourceVersion": ""}},
}
GROUPS, ACTIVITIES, INSTANCES, _, PODS = OUTPUTS.values()
MORE = {"NextToken": "abc"}
FORMATS = {"yaml": yaml.safe_dump, "json": lambda output: json.dumps(output, indent=4) + "\n"}
FORMATS["yaml-stream"] = lambda output: yaml.safe_dump(output if "kind" in output else [output])


def read(*parts):
    saved = ClusterDump()
    saved.add_text("".join(part if isinstance(part, str) else yaml.safe_dump(part) for part in parts))
    return saved


def held(saved):
    counts = {key: len(saved.objects(kinds.POD) if key == "pods" else saved.aws(key)) for key in OUTPUTS}
    return {key: count for key, count in counts.items() if count}


def versions(template):
    return {"LaunchTemplateVersions": [{"LaunchTemplateId": template, "VersionNumber": 1, "LaunchTemplateData": {}}]}


@pytest.mark.parametrize("formats", list(product(FORMATS, repeat=2)), ids="+".join)
def test_appended_outputs_are_all_read_in_any_order_and_format(formats):
    for names in permutations(OUTPUTS, 3):
        texts = [FORMATS[formats[index % 2]](OUTPUTS[name]) for index, name in enumerate(names)]

        assert held(read(*texts)) == dict.fromkeys(names, 1)


def test_a_json_array_after_yaml_is_read_or_refused_as_it_is_alone():
    assert held(read(PODS, FORMATS["json"]([GROUPS]))) == {"AutoScalingGroups": 1, "pods": 1}
    with pytest.raises(InputError, match="without --query"):
        read(PODS, FORMATS["json"]([T4]))


def test_outputs_merged_into_one_mapping_are_all_read():
    assert held(read(json.dumps(GROUPS | INSTANCES | PODS))) == {"AutoScalingGroups": 1, "Reservations": 1, "pods": 1}


def test_the_token_of_the_activities_is_not_blamed_on_their_neighbours():
    assert held(read(GROUPS, ACTIVITIES | MORE, {"AutoScalingGroups": [L4]}))["AutoScalingGroups"] == 2


def test_a_key_that_sorts_before_the_api_version_stays_with_its_object():
    storage = {"allowedTopologies": [], "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    storage["metadata"] = {"name": "gp3", "uid": "1"}

    assert read(PODS, storage).objects(kinds.STORAGE_CLASS) == [storage]


def test_every_page_of_a_stream_is_read():
    pages = [GROUPS | MORE, {"AutoScalingGroups": [L4]}, {"Reservations": []} | MORE, INSTANCES]

    assert held(read(pages)) == {"AutoScalingGroups": 2, "Reservations": 1}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "line",
    ["Warning: v1 Endpoints is deprecated: use EndpointSlice\n", "W1201 12:00:00.123   7 x.go:1] slow\n", "```\n"],
)
def test_warnings_and_fences_around_outputs_are_skipped(form, line):
    saved = read(line, FORMATS[form](PODS), line, FORMATS[form](GROUPS), line)

    assert held(saved) == {"AutoScalingGroups": 1, "pods": 1}


REFUSED = {
    "a page of instances": ([PODS, INSTANCES | MORE], "its Reservations are one page"),
    "a page of groups": ([GROUPS | MORE, ACTIVITIES], "its AutoScalingGroups are one page"),
    "a page of templates": ([json.dumps(versions("lt-1") | MORE)], "its LaunchTemplateVersions are one page"),
    "a page of reservations": ([{"CapacityReservations": []} | MORE], "one page"),
    "a page of refreshes": ([{"InstanceRefreshes": []} | MORE], "one page"),
    "a stream that stops early": ([[GROUPS | MORE, GROUPS | MORE]], "one page"),
    "a page, then another template": ([[versions("lt-1") | MORE], [versions("lt-2")]], "one page"),
    "a token of either neighbour": ([ACTIVITIES | MORE, INSTANCES], "separate files"),
    "a page of pods": ([GROUPS, PODS | {"metadata": {"continue": "x"}}], "one page"),
    "a query for the items": ([json.dumps([T4])], "--query"),
    "a query for values": ([json.dumps([["t4", 0]])], "--query"),
    "a query for some keys": ([{"Reservations": [{"Instances": [{"InstanceId": "i-1"}]}]}], "no LaunchTime.*--query"),
    "a query that flattens": ([{"Reservations": [{"InstanceId": "i-1"}]}], "no Instances.*--query"),
    "an error between outputs": ([PODS, "Error from server (Forbidden): nodes is forbidden\n"], "error message"),
    "a table after an output": ([PODS, "NAME    STATUS\nip-1    Ready\n"], "table output"),
    "a kind in lower case": ([PODS | {"items": [ASR | {"kind": "pod"}]}], "'pod'.*write Pod"),
    "a fault in a later output": (["Activities: []\n", "\nkind:\n\tx: 1"], "line 4 .* tab"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_not_whole_is_refused_with_the_cause(case):
    parts, cause = REFUSED[case]

    with pytest.raises(InputError, match=cause):
        read(*parts)


def test_a_list_item_that_is_no_object_is_named_and_costs_only_itself():
    snapshot = read(PODS | {"items": [None, ASR, {"metadata": {}}]}).snapshot(Settings(), NOW)

    assert [pod.name for pod in snapshot.cluster.pods] == ["asr"]
    assert {"list/item 1", "list/item 3"} <= {finding.subject for finding in decide(snapshot, Settings()).findings}


def test_manifests_are_limited_together(monkeypatch):
    monkeypatch.setattr(dump, "MAX_MANIFEST_PODS", 5)
    spec = {"replicas": 3, "template": {"spec": ASR["spec"]}}

    with pytest.raises(InputError, match="Deployment b: the manifests make more than the limit of 5 pods"):
        read([{"kind": "Deployment", "metadata": {"name": name}, "spec": spec} for name in "ab"])


def test_a_name_that_the_output_encoding_lacks_is_escaped():
    done = subprocess.run(
        [sys.executable, "-c", "from gpuscaler.cli.main import main; main()", "plan", "/dev/stdin"],
        input=json.dumps({"AutoScalingGroups": [T4 | {"AutoScalingGroupName": "gpu-\u6c28"}]}).encode(),
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )

    assert rb"gpu-\u6c28" in done.stdout


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_appended_outputs_are_told_apart_with_any_line_ending(ending):
    text = yaml.safe_dump(GROUPS) + yaml.safe_dump(ACTIVITIES | MORE)

    assert held(read(text.replace("\n", ending))) == {"AutoScalingGroups": 1, "Activities": 1}
