version: 1
about: >-
  A label in the group's user data picks a plugin config that slices each GPU four ways. From zero, eight pods get
  two nodes and not eight.
duration: 3m
world: [account.yaml, cluster.yaml]
machines:
  t4:
    devices: {nvidia.com/gpu: 4}
    labels: {nvidia.com/device-plugin.config: four}
steps:
  - {at: 5s, apply: deployment.yaml}
expect:
  launched: {t4: 2}
  running: [ml/embed-0, ml/embed-1, ml/embed-2, ml/embed-3, ml/embed-4, ml/embed-5, ml/embed-6, ml/embed-7]
  says: [resources/nvidia.com/gpu=4]
