"""The add-ons that affect a GPU node: DaemonSets, their configuration, and Cluster Autoscaler."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from gpuscaler.model.dra import ClaimSource
from gpuscaler.model.frozen import EMPTY, FrozenDict
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.role import Role

CONFIG_LABEL = "nvidia.com/device-plugin.config"
DEPLOY_LABEL = "nvidia.com/gpu.deploy."
"""The prefix of the labels by which the GPU Operator's DaemonSets select nodes."""
DEFAULT_MIG_CONFIG = "default-mig-parted-config"
_STATUS_LIFE = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class ConfigSource:
    """Where a device plugin or a MIG manager takes its configuration from."""

    config_map: str = ""
    """The ConfigMap, as namespace/name."""
    fixed_key: str = ""
    """Set where the file is mounted directly, and no label chooses it."""
    node_label: str = CONFIG_LABEL
    default_key: str = ""
    fallbacks: tuple[str, ...] = ()
    mig_strategy: str = ""
    """The MIG strategy from a flag or the environment, either of which overrides the file."""
    version: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class DaemonSet:
    """A DaemonSet, with the requirements of its pod template."""

    namespace: str
    name: str
    requirements: Annotated[PodRequirements, Field(alias="needs")]
    role: Role = Role.OTHER
    source: ConfigSource = ConfigSource()
    labels: FrozenDict[str] = EMPTY
    """The labels of its pods."""
    dra_drivers: tuple[str, ...] = ()
    """The known DRA drivers whose ResourceSlices its pods publish."""
    claim_sources: tuple[ClaimSource, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_operand(self) -> bool:
        """Return whether the GPU Operator manages it."""
        return any(requirement.key.startswith(DEPLOY_LABEL) for requirement in self.requirements.node_selector)

    @property
    def is_operators_nfd(self) -> bool:
        """Return whether it is the Node Feature Discovery worker that the GPU Operator's chart installs."""
        return self.role is Role.NFD and "gpu-operator" in self.key


@dataclass(frozen=True, slots=True)
class ConfigMap:
    """A ConfigMap, keyed by namespace/name. `forbidden` means that RBAC denied reading it."""

    key: str
    data: FrozenDict[str] = EMPTY
    forbidden: bool = False


@dataclass(frozen=True, slots=True)
class ClusterAutoscalerStatus:
    """What Cluster Autoscaler last wrote about itself."""

    groups: tuple[str, ...]
    written: datetime | None

    def manages(self, group: str, now: datetime) -> bool:
        """Return whether a running Cluster Autoscaler lists the group. One that runs keeps writing the time."""
        return self.written is not None and abs(now - self.written) < _STATUS_LIFE and group in self.groups
