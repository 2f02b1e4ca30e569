"""Read everything that a cleanup may have to change: all Nodes, and all the region's groups, tagged or not."""

from gpuscaler.aws.clients import aws_errors, batches
from gpuscaler.aws.groups import build_account, opted_in
from gpuscaler.aws.replies import Replies, tags_of
from gpuscaler.decide.upkeep.cleanup import Inventory
from gpuscaler.errors import UnavailableError
from gpuscaler.kube import kinds
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.constraints import REQUIRED
from gpuscaler.kube.state_store import StateStore
from gpuscaler.model.state import State
from gpuscaler.model.well_known import STANDBY_PHASE_TAG
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_str
from gpuscaler.reconcile.clients import Clients


def read_inventory(clients: Clients) -> tuple[Inventory, list[str]]:
    """Return the inventory, and a message for each object that could not be read. A failed list raises."""
    unread = []
    try:
        # A dry run's state owns nothing, so this is the real one whatever the settings say.
        state = StateStore(clients.kube, clients.clock, dry_run=False).read().state
    except UnavailableError as error:
        state = State()
        unread.append(f"could not read the state: {error}")
    builder = ClusterBuilder()
    builder.add(kinds.NODE, clients.kube.items(kinds.NODE.path()))
    cluster = builder.build()
    selecting: dict[str, list[str]] = {}
    for daemon_set in clients.kube.items(kinds.DAEMON_SET.path()):
        for label in _selected_labels(daemon_set):
            selecting.setdefault(label, []).append(_key(daemon_set))
    with aws_errors("reading the Auto Scaling groups"):
        pages = clients.aws.autoscaling.get_paginator("describe_auto_scaling_groups").paginate()
        groups: list[Json] = [group for page in pages for group in page["AutoScalingGroups"]]
    names = {group["AutoScalingGroupName"] for group in opted_in(groups, clients.settings.cluster)}
    members = {instance["InstanceId"] for group in groups for instance in group.get("Instances", ())}
    instances = _instances(clients, {*members, *state.protected, *(node.instance for node in cluster.nodes)} - {""})
    account = build_account(Replies(groups=groups, instances=instances), {})
    unreadable = (*cluster.unreadable, *(problem for problem in account.unreadable if problem.name in names))
    unread += [f"could not read {problem.kind} {problem.name}: {problem.cause}" for problem in unreadable]
    inventory = Inventory(
        now=clients.clock.now(),
        state=state,
        nodes=cluster.nodes,
        opted_in=tuple(group for group in account.groups if group.name in names),
        other_groups=tuple(group for group in account.groups if group.name not in names),
        ungrouped={instance["InstanceId"] for instance in instances} - members,
        headed={instance["InstanceId"] for instance in instances if STANDBY_PHASE_TAG in tags_of(instance)},
        selecting=selecting,
    )
    return inventory, unread


def _instances(clients: Clients, ids: set[str]) -> list[Json]:
    found: list[Json] = []
    with aws_errors("reading the instances"):
        paginator = clients.aws.ec2.get_paginator("describe_instances")
        for batch in batches(sorted(ids), 200):
            pages = paginator.paginate(Filters=[{"Name": "instance-id", "Values": batch}])
            found += [instance for page in pages for held in page["Reservations"] for instance in held["Instances"]]
    return found


def _key(item: Json) -> str:
    return f"DaemonSet {get_str(get_map(item, 'metadata'), 'namespace')}/{get_str(get_map(item, 'metadata'), 'name')}"


def _selected_labels(daemon_set: Json) -> set[str]:
    """Return the labels without which the DaemonSet's controller could delete its pod from a node."""
    spec = get_map(daemon_set, "spec", "template", "spec")
    terms = get_maps(get_map(spec, "affinity", "nodeAffinity", REQUIRED), "nodeSelectorTerms")
    wanted = [expression for term in terms for expression in get_maps(term, "matchExpressions")]
    keys = [get_str(rule, "key") for rule in wanted if rule.get("operator") in ("In", "Exists", "Gt", "Lt")]
    return {*get_map(spec, "nodeSelector"), *keys}
