"""Every way in which a node leaves. Each passes through `gate.py`."""
