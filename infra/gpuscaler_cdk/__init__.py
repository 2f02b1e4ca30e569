"""CDK constructs that install gpuscaler. They are imported on first use, since importing CDK starts Node."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuscaler_cdk.files import load_settings
    from gpuscaler_cdk.pool import GpuPool
    from gpuscaler_cdk.stack import Gpuscaler, GpuscalerStack

__all__ = ["GpuPool", "Gpuscaler", "GpuscalerStack", "load_settings"]

_MODULES = {"GpuPool": "pool", "Gpuscaler": "stack", "GpuscalerStack": "stack", "load_settings": "files"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
