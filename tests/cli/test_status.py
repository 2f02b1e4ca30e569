import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from rich.cells import cell_len
from typer.testing import CliRunner

from gpuscaler.cli.anonymize import Anonymizer
from gpuscaler.cli.columns import command_lines
from gpuscaler.cli.live import snapshot_of
from gpuscaler.cli.main import app
from gpuscaler.status.summary import status_of
from tests.builders import (
    GPU,
    NOW,
    World,
    ago,
    budget,
    container,
    findings,
    group,
    idle_for,
    minutes,
    pod,
    pods,
    reservation,
    seconds,
    targeting,
)
from tests.recordings import recorded

WEEK = timedelta(days=7)
SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
PRICED = {"gpuscaler:hourly-price": "8"}


@pytest.fixture
def run(tmp_path):
    def run(world, *flags, command="status"):
        (tmp_path / "dump").write_text("\n".join(map(json.dumps, world.documents())))
        (tmp_path / "settings").write_text(world.settings.as_json())
        given = [str(tmp_path / "dump"), "--config", str(tmp_path / "settings"), "--at", NOW.isoformat()]
        result = CliRunner().invoke(app, [command, *given, *flags], catch_exceptions=False)
        if result.exit_code:
            return result.stderr
        return json.loads(result.stdout) if "json" in flags else result.stdout

    return run


def waiting(reason, name="main", restarts=0):
    return {"name": name, "state": {"waiting": {"reason": reason}}, "restartCount": restarts}


def running(since, name="main", restarts=0):
    return {"name": name, "state": {"running": {"startedAt": ago(since)}}, "restartCount": restarts}


def unready(span, *statuses, phase="Pending", init=(), accepted=None):
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": ago(span)}
    containers = {"containerStatuses": list(statuses), "initContainerStatuses": list(init)}
    return {"phase": phase, "startTime": ago(accepted or span), "conditions": [condition], **containers}


def replica(deployment, suffix, *args, **more):
    labels = {"pod-template-hash": "6d4b9", "app": deployment}
    return pod(f"{deployment}-6d4b9-{suffix}", *args, labels=labels, **{"age": minutes(50)} | more)


def spot_price(price, zone="us-east-1a", age=timedelta(hours=1), product="Linux/UNIX", kind="g4dn.xlarge"):
    point = {"AvailabilityZone": zone, "InstanceType": kind, "ProductDescription": product}
    return point | {"SpotPrice": price, "Timestamp": ago(age)}


def fleet():
    world = World(
        group("h100", "p5.48xlarge"), group("a100", "p4d.24xlarge"), group("l4", "g6.12xlarge", template=SPOT)
    )
    world.replies.append({"SpotPriceHistory": [spot_price("1.84", kind="g6.12xlarge")], "NextToken": ""})

    def join(name, number, age):
        world.join(name, age)
        world.objects[-1]["metadata"] |= {"name": f"ip-10-0-0-{number}", "creationTimestamp": ago(age - seconds(70))}
        return {"on": f"ip-10-0-0-{number}", "age": age + seconds(8)}

    def started(age):
        return {"startTime": ago(age - seconds(105)), "containerStatuses": [running(age - seconds(290))]}

    stuck = unready(WEEK, waiting("ImagePullBackOff"))
    world.submit(
        pod("tune-0", 8, namespace="research", owner="Job", status=stuck, **join("h100", 1, WEEK + minutes(2)))
    )
    notebook = {"namespace": "research", "owner": None, "status": started(WEEK)}
    world.submit(pod("notebook", **notebook, **join("a100", 2, WEEK)))
    place = join("l4", 3, minutes(90))
    world.submit([replica("chat", n, namespace="serving", status=started(minutes(90)), **place) for n in "abcd"])
    return world


def waste(document):
    return [(each["kind"], each["hourly"]) for each in document["waste"]]


def test_the_readme_quotes_what_status_prints(run):
    assert f"```text\n{run(fleet())}```" in (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def test_the_parts_add_up_and_no_dollar_is_wasted_twice(run):
    world = World(group("a", "g4dn.12xlarge", tags=PRICED))
    cordoned = world.join("a", unschedulable=True)
    world.submit(pod("ok", on=cordoned), pod("bad", 2, on=cordoned, status=unready(WEEK, waiting("ErrImagePull"))))
    kept = world.join("a", **idle_for(minutes(30), **{"gpuscaler/do-not-disrupt": "true"}))
    world.launch("a")

    document = run(world, "-o", "json")

    assert waste(document) == [("kept", 8), ("not-running", 4), ("cordoned", 2)]
    assert [each["command"] for each in document["waste"]] == [
        f"kubectl annotate node {kept} gpuscaler/do-not-disrupt-",
        "kubectl describe -n ml pod/bad",
        f"kubectl uncordon {cordoned}",
    ]
    assert document["costs"] == {"hourly": 24, "unallocated": 18, "namespaces": {"ml": 6}}
    assert (document["starting"]["hourly"], document["devicesInUse"], document["devices"]) == (8, 3, 12)


SIDECAR = {"containers": [container(**{GPU: "1"}), container("proxy")]}
STALLS = {
    "ImagePullBackOff for 7 days": {"status": unready(WEEK, waiting("ImagePullBackOff"))},
    "ContainerCreating for 1h1m": {"status": unready(minutes(61), waiting("ContainerCreating")), "owner": "DaemonSet"},
    "Init:0/1 for 7 days": {"status": unready(WEEK, waiting("PodInitializing"), init=[running(WEEK, "get")])},
    "Init:CrashLoopBackOff for 7 days": {
        "status": unready(WEEK, waiting("PodInitializing"), init=[waiting("CrashLoopBackOff", "get", 9)])
    },
    "CrashLoopBackOff after 40 restarts": {
        "status": unready(
            minutes(3), waiting("CrashLoopBackOff", restarts=40), running(WEEK, "proxy"), phase="Running", accepted=WEEK
        ),
        **SIDECAR,
    },
    "CrashLoopBackOff for 7 days": {"status": unready(WEEK, running(minutes(1), restarts=900), phase="Running")},
    "Terminating for 7 days": {"metadata": {"deletionTimestamp": ago(WEEK)}},
}


@pytest.mark.parametrize("said", STALLS)
def test_a_pod_that_has_long_not_run_is_a_finding_and_is_not_evicted(said):
    world = World(group("a", tags=PRICED))
    world.submit(pod("bad", on=world.join("a", WEEK), **STALLS[said]))

    plan = world.plan()

    assert re.match(rf"ml/bad is not running \({said}\).* at \$8.00/h", findings(plan)["PodNotRunning"])
    assert not any(getattr(action, "evict", ()) for action in plan.actions)


@pytest.mark.parametrize(
    "more",
    [
        pytest.param({"status": unready(minutes(20), waiting("ContainerCreating"))}, id="it pulls a large image"),
        pytest.param({"status": unready(WEEK, waiting("ContainerCreating"), accepted=minutes(1))}, id="it was queued"),
        pytest.param({"status": unready(WEEK, running(WEEK), phase="Running")}, id="it runs but is not Ready"),
        pytest.param(
            {"status": unready(WEEK, running(WEEK), waiting("CrashLoopBackOff", "proxy", 99), phase="Running")}
            | SIDECAR,
            id="only its sidecar crashes",
        ),
        pytest.param({"status": unready(WEEK, waiting("ErrImagePull")), "gpus": 0}, id="it holds no device"),
        pytest.param({"status": {"startTime": "soon"}}, id="its status is malformed"),
    ],
)
def test_other_pods_are_no_finding(more):
    world = World(group("a"))
    world.submit(pod("fine", on=world.join("a", WEEK), **more))

    assert not {"PodNotRunning", "Unreadable"} & findings(world.plan()).keys()


@pytest.mark.parametrize(
    ("mode", "level", "owner", "objects", "said"),
    [
        ("observe", "all", "ReplicaSet", [], "its group is in observe mode"),
        ("scale", "annotated", "ReplicaSet", [], "`consolidate: replicas` would move"),
        ("scale", "replicas", "Job", [], "`consolidate: all` would move"),
        ("scale", "all", None, [], "not moved, because of ml/web-0"),
        ("scale", "all", "ReplicaSet", [budget("web", 0)], "the disruption budget ml/pdb"),
        ("scale", "all", "ReplicaSet", [], "no move that pays"),
    ],
)
def test_unallocated_gpus_say_why_their_pods_stay(run, mode, level, owner, objects, said):
    world = World(group("a", "g4dn.12xlarge", mode=mode), consolidate=level)
    world.submit(pod("web-0", on=world.join("a"), owner=owner, age=minutes(50)), objects)

    (entry,) = run(world, "-o", "json")["waste"]

    assert (entry["kind"], entry["devices"]) == ("unallocated", 3)
    assert said in entry["message"]


def test_what_consolidation_would_save_is_said(run):
    world = World(group("big", "g4dn.12xlarge"), group("small"))
    world.submit(pod("web-0", on=world.join("big", WEEK), age=WEEK))

    assert "`consolidate: replicas` would save $3.386/h by moving 1 pod" in run(world)


def test_only_the_empty_places_of_an_open_reservation_are_waste(run):
    names = ("cr-half", "cr-none", "cr-block", "cr-later")
    world = World(*(group(name, template=targeting(name)) for name in names))
    world.replies += [reservation("cr-half", total=3, free=2), reservation("cr-none", total=1)]
    world.replies += [reservation("cr-block", total=4, block=True, ends=WEEK), reservation("cr-later", starts=WEEK)]
    world.submit(pod("train", on=world.join("cr-half")))
    world.instances[-1]["CapacityReservationId"] = "cr-half"

    assert [
        (each["hourly"], each["command"].removeprefix("aws ec2 ")) for each in run(world, "-o", "json")["waste"]
    ] == [
        (2.104, "describe-capacity-reservations --capacity-reservation-ids=cr-block"),
        (1.052, "modify-capacity-reservation --capacity-reservation-id=cr-half --instance-count=1"),
        (0.526, "cancel-capacity-reservation --capacity-reservation-id=cr-none"),
    ]


def test_a_workload_is_what_a_person_made(run):
    world = World(group("a", "p4d.24xlarge"))
    node, due = world.join("a"), int(NOW.timestamp() // 60) - 1
    world.submit(replica("chat", "a", on=node), replica("chat", "b", on=node), pod("bare-0", on=node))
    world.submit([pod(f"{name}-x", on=node, owner="Job") for name in (f"nightly-{due}", "run-20261201")])

    named = {each["name"]: each["pods"] for each in run(world, "-o", "json")["workloads"]}

    assert named == {"Deployment/chat": 2, "ReplicaSet/bare": 1, "CronJob/nightly": 1, "Job/run-20261201": 1}


def test_each_phase_of_a_start_is_measured_where_it_shows(run):
    world = fleet()
    late = {"startTime": ago(minutes(5)), "containerStatuses": [running(minutes(1), restarts=1)]}
    world.submit(pod("late", on=world.join("a100"), age=minutes(5), status=late))

    measured = {name: (each["median"], each["nodes"]) for name, each in run(world, "-o", "json")["startup"].items()}

    assert measured == {"launch": (8, 3), "join": (70, 4), "gpu": (35, 3), "image": (185, 2)}


def test_a_large_fleet_with_long_names_fits_one_screen(run):
    names = [f"{'組' * 60}[red]\x1b[2J{index}" for index in range(12)]
    world = World(
        *(group(name, "g4dn.12xlarge", template=SPOT if index % 2 else {}) for index, name in enumerate(names))
    )
    for index in range(60):
        node = world.join(names[index % 12], member={"ProtectedFromScaleIn": True})
        for one in range(3 * (index > 0)):
            world.submit(pod(f"{'w' * 200}{index}{one}-0", on=node, namespace=f"{'n' * 60}{index % 9}", owner=None))

    printed = run(world)

    assert max(map(cell_len, printed.splitlines())) <= 100
    assert len(printed.splitlines()) <= 70
    assert "\x1b" not in printed
    assert "55 more, which -o json lists" in printed


@pytest.mark.parametrize("name", ["plain", "a b; echo $(id) 'x' \\", "it's " * 60 + "!", "x" * 253])
def test_a_shell_reads_a_wrapped_command_back_word_for_word(name):
    lines = list(command_lines(["printf", "%s\\n", name, "end"], indent=2))

    printed = subprocess.run(["/bin/sh", "-c", "\n".join(lines)], capture_output=True, text=True, check=True).stdout

    assert printed.splitlines() == [name, "end"]
    assert max(map(len, lines)) <= 100


def test_an_empty_fleet_and_an_unknown_price_are_said(run):
    world = World(group("new", "g99.xlarge"))
    assert "No group has opted in" in run(World())
    assert run(world) == "No instance is running.\n"

    world.launch("new")

    assert "plus 1 node of unknown price" in run(world)


@pytest.mark.parametrize("command", ["plan", "status"])
def test_a_stand_in_is_marked_until_a_file_gives_the_spot_price(run, command):
    world = World(group("t4", template=SPOT))
    world.submit(pods("asr", 1, on=world.join("t4")))
    printed = run(world, command=command)
    assert re.search(r"spot .*\$0.526/h\*", printed)
    assert "* A stand-in: the bundled on-demand price of us-east-1, for spot." in printed

    old, other, later = spot_price("0.3", age=WEEK), spot_price("0.4", product="Windows"), spot_price("0.5", age=-WEEK)
    world.replies.append({"SpotPriceHistory": [later, other, spot_price("0.210000"), old]})
    printed = run(world, command=command)

    assert "The fleet costs $0.21/h, with 1 of 1 GPU in use." in printed
    assert "*" not in printed


@pytest.mark.parametrize("price", ["0,21", "nan", "-1", None])
def test_a_spot_price_that_is_no_number_is_refused(run, price):
    world = World(group("t4"))
    world.replies.append({"SpotPriceHistory": [spot_price(price)]})

    assert "dump: the spot price of g4dn.xlarge in us-east-1a needs" in run(world, command="plan")


def test_plan_gives_a_pools_type_one_row_whatever_its_zones_hold_and_cost(run):
    pool = {"k8s.io/cluster-autoscaler/node-template/label/gpuscaler/pool": "gpu"}
    world = World(*(group(f"gpu-{zone}", zones=[f"us-east-1{zone}"], template=SPOT, tags=pool) for zone in "ab"))
    world.replies.append({"SpotPriceHistory": [spot_price("0.2"), spot_price("0.3", "us-east-1b")]})
    world.join("gpu-b")

    _, row = run(world, command="plan").partition("\n\n")[0].splitlines()

    assert row.split()[:6] == ["gpu-{a,b}", "scale", "g4dn.xlarge", "spot", "1/20", "$0.20-$0.30/h"]


def test_status_reads_a_live_cluster_as_it_reads_files(run):
    world = World(group("t4", "g4dn.12xlarge", mode="observe", tags=PRICED))
    world.submit(pod("bad", 3, on=world.join("t4", WEEK), status=unready(WEEK, waiting("ImagePullBackOff"))))
    snapshot = world.saved().snapshot(world.settings, NOW)

    with world.simulated() as sim:
        live = status_of(snapshot_of(sim.clients), world.settings)

    assert live.costs == status_of(snapshot, world.settings).costs
    assert [(each.kind, each.hourly) for each in live.waste] == [("not-running", 6), ("unallocated", 2)]


def test_an_anonymous_recording_keeps_the_costs_and_names_no_namespace():
    original, anonymizer = recorded(fleet()), Anonymizer()

    made = anonymizer.recording(original)

    assert not re.search("research|tune", json.dumps(made.document()))
    assert sorted(made.plan["costs"]["namespaces"].values()) == sorted(original.plan["costs"]["namespaces"].values())
    assert anonymizer.decides_alike(original, made)


def test_files_without_pods_are_not_taken_for_an_idle_fleet(run):
    world = World(group("t4"))
    world.join("t4")

    assert "Incomplete: no pod was found" in run(world)
