"""Volumes, as far as they tie a pod to some nodes."""

from dataclasses import dataclass

from gpuscaler.model.constraints import NodeTerm


@dataclass(frozen=True, slots=True)
class Claim:
    """A PersistentVolumeClaim."""

    key: str
    volume: str = ""
    storage_class: str | None = None
    """None for the cluster's default."""
    deleting: bool = False
    applied: bool = True
    one_node: bool = False
    """Whether only one node at a time can mount it."""


@dataclass(frozen=True, slots=True)
class Volume:
    """A PersistentVolume."""

    name: str
    reach: tuple[NodeTerm, ...] | None = None
    """The nodes that can attach it; None for all."""


@dataclass(frozen=True, slots=True)
class StorageClass:
    """A StorageClass, and the nodes for which it can provision volumes."""

    name: str
    reach: tuple[NodeTerm, ...] | None = None
    waits_for_pod: bool = False
    provisions: bool = True
    default: bool = False
