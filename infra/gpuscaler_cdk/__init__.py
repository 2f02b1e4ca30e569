"""CDK constructs that install gpuscaler."""

from gpuscaler_cdk.files import load_settings
from gpuscaler_cdk.pool import GpuPool
from gpuscaler_cdk.stack import Gpuscaler, GpuscalerStack

__all__ = ["GpuPool", "Gpuscaler", "GpuscalerStack", "load_settings"]
