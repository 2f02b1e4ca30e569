"""The NodeConfig documents of Amazon Linux 2023."""

from collections.abc import Sequence

from gpuscaler.aws.user_data.kubelet_flags import Draft
from gpuscaler.model.boot import Image
from gpuscaler.wire.documents import documents
from gpuscaler.wire.fields import Json, part, parts, text, text_map, texts


def read_node_configs(contents: Sequence[str], draft: Draft) -> None:
    """Later documents add to earlier ones, and any flag beats any config."""
    specs = [part(each, "spec") for content in contents for each in documents(content) if isinstance(each, dict)]
    for spec in specs:
        draft.image = Image.AL2023
        draft.set_max_pods(text(part(spec, "kubelet"), "maxPodsExpression").strip())
        read_kubelet_config(part(spec, "kubelet", "config"), draft)
        draft.uses_local_disks |= text(part(spec, "instance", "localStorage"), "strategy") == "RAID0"
    for spec in specs:
        draft.take_flags(" ".join(texts(part(spec, "kubelet"), "flags")).split())


def read_kubelet_config(config: Json, draft: Draft) -> None:
    draft.set_max_pods(text(config, "maxPods"))
    draft.reserve("kube", text_map(config, "kubeReserved"))
    draft.reserve("system", text_map(config, "systemReserved"))
    draft.evict_at(text_map(config, "evictionHard"))
    for taint in parts(config, "registerWithTaints"):
        draft.add_taint(text(taint, "key"), text(taint, "value"), text(taint, "effect"))
