"""A real Kubernetes control plane, a moto server and a fake kubelet on loopback, for tests and benchmarks.

Nothing here imports gpuscaler, so a mistake in the product cannot cancel out against the same mistake in the rig.
"""
