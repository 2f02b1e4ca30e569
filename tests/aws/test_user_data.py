import base64
import gzip

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.aws.user_data.unwrap import parse_user_data
from gpuscaler.model.constraints import Taint
from tests.addons import mime, node_group, node_template_of, nodeadm
from tests.builders import World, findings, group, pod

NODEADM = nodeadm({"team": "speech"}, ["gpu=yes:NoSchedule"], config={"maxPods": 40})
FLAGS = "--node-labels=team=speech --register-with-taints=gpu=yes:NoSchedule --max-pods=40"
BOOTSTRAP = f"#!/bin/bash\nset -ex\n/etc/eks/bootstrap.sh prod \\\n  --kubelet-extra-args '{FLAGS}'\n"
EKSCTL = {
    "path": "/etc/eksctl/kubelet.env",
    "content": "NODE_LABELS=team=speech\nNODE_TAINTS=gpu=yes:NoSchedule\nMAX_PODS=40",
}
FORMS = {
    "nodeadm": NODEADM,
    "mime": mime(("text/x-shellscript", "#!/bin/sh\necho it's me"), ("application/node.eks.aws", NODEADM)),
    "merged": mime(*[("application/node.eks.aws", each) for each in (nodeadm({"team": "x"}), NODEADM)]),
    "gzip": gzip.compress(mime(("application/node.eks.aws", NODEADM)).replace("\n", "\r\n").encode()),
    "encoded part": mime(
        (
            "application/x-gzip\nContent-Transfer-Encoding: base64",
            base64.b64encode(gzip.compress(BOOTSTRAP.encode())).decode(),
        )
    ),
    "bootstrap": BOOTSTRAP,
    "variables": """#!/bin/bash
# /etc/eks/bootstrap.sh old --kubelet-extra-args --node-labels=commented=out
TEAM=speech
LIFE=$(cat /run/lifecycle)
ARGS="--node-labels team=${TEAM},lifecycle=$LIFE
  --register-with-taints=gpu=yes:NoSchedule"
/etc/eks/bootstrap.sh prod --kubelet-extra-args "$ARGS --max-pods=${PODS:-40}"
""",
    "appended": "#!/bin/bash\nread a <<< 'x'\nset -e; readonly A='--node-labels=team=speech'\nA+=' --max-pods=40'\n"
    '/etc/eks/bootstrap.sh prod --kubelet-extra-args "$A --register-with-taints=gpu=yes:NoSchedule"; echo done',
    "exported": f'#!/bin/bash\ncat <<EOF > /etc/profile.d/x.sh\n  export KUBELET_EXTRA_ARGS="{FLAGS}"\nEOF\n',
    "here document": f"#!/bin/bash\ncat > /tmp/node.yaml <<'EOF'\n{NODEADM}EOF\nnodeadm init -c file:///tmp/node.yaml",
    "eksctl": "#cloud-config\n" + yaml.safe_dump({"write_files": [EKSCTL]}),
    "bottlerocket": """[settings.kubernetes]
max-pods = 40
node-labels = {team = "speech"}
node-taints = {gpu = ["yes:NoSchedule"]}
""",
}


def parsed(user_data):
    return parse_user_data(base64.b64encode(user_data.encode() if isinstance(user_data, str) else user_data).decode())


@pytest.mark.parametrize("form", FORMS)
def test_labels_taints_and_settings_are_found_in_each_form(form):
    boot = parsed(FORMS[form])

    assert (boot.labels, boot.taints, boot.max_pods) == ({"team": "speech"}, (Taint("gpu", "yes", "NoSchedule"),), 40)
    assert boot.warnings == ()


UNREADABLE = {
    "yaml": "kind: NodeConfig\nspec: {s3cret: [",
    "toml": "[settings.kubernetes]\ntoken = s3cret",
    "bomb": gzip.compress(b"s3cret" * 1_000_000),
    "binary": b"s3cret\0\1",
    "computed": '#!/bin/sh\n/etc/eks/bootstrap.sh prod --kubelet-extra-args "$(cat s3cret)"',
    "foreign": "#!/bin/sh\nkubeadm join --token s3cret",
}


@pytest.mark.parametrize("form", UNREADABLE)
def test_unreadable_user_data_is_a_finding_that_does_not_quote_it(form):
    world = World(group("t4", user_data=UNREADABLE[form])).submit(pod("asr"))

    plan = world.plan()

    assert "UserDataUnclear" in findings(plan)
    assert plan.launches == {"t4": 1}
    assert "s3cret" not in repr(plan)


def test_nothing_else_of_the_user_data_is_kept():
    assert "s3cret" not in repr(parsed(BOOTSTRAP + "export TOKEN=s3cret"))


def test_variables_that_double_each_other_stay_small():
    script = "#!/bin/sh\nA=xx\n" + "A=$A$A$A$A\n" * 40 + BOOTSTRAP

    assert parsed(script).labels == {"team": "speech"}


@given(
    st.sampled_from([each for each in FORMS.values() if isinstance(each, str)]),
    st.integers(0, 400),
    st.text(max_size=6),
)
def test_damaged_user_data_gives_valid_taints_or_none(form, place, noise):
    boot = parsed(form[:place] + noise + form[place + 3 :])

    assert all(taint.effect == "NoSchedule" for taint in boot.taints)


def test_a_managed_node_group_gives_labels_taints_and_disk():
    taints = [{"key": "gpu", "effect": "NO_SCHEDULE"}]
    reply, tags = node_group("t4", labels={"team": "speech"}, taints=taints, diskSize=200)
    world = World(group("t4", "g4dn.12xlarge", tags=tags, template={"BlockDeviceMappings": []}))
    world.replies.append(reply)

    shape = node_template_of(world)

    assert (shape.labels["team"], shape.labels["eks.amazonaws.com/nodegroup"]) == ("speech", "t4")
    assert (shape.taints, shape.volume_gib) == ((Taint("gpu", "", "NoSchedule"),), 200)


def test_a_managed_node_group_is_read_live():
    reply, tags = node_group("t4", labels={"team": "speech"})
    with World(group("t4", tags=tags)).submit(pod("asr", nodeSelector={"team": "speech"})).simulated() as sim:
        sim.account.answers["DescribeNodegroup"] = lambda _: reply
        sim.queue.tick()

        assert sim.invoke(sim.queue.receive()).plan.launches == {"t4": 1}
