version: 1
about: One pod asks for a GPU. Its node is Ready for three minutes before the device plugin advertises one.
duration: 6m
world: [account.yaml, cluster.yaml]
machines:
  t4:
    pluginAfter: 3m
    daemons: {kube-system/nvidia-device-plugin-daemonset: well}
steps:
  - {at: 10s, apply: pod.yaml}
expect:
  launched: {t4: 1}
  running: [ml/asr]
  says: [is Ready but advertises no nvidia.com/gpu]
