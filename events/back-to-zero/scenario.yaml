version: 1
about: A pod's work ends. Five idle minutes later its node is tainted and terminated, and the group is at zero.
duration: 11m
world: [account.yaml, cluster.yaml]
steps:
  - {at: 10s, apply: pod.yaml}
  - {at: 2m30s, delete: [ml/asr]}
expect:
  launched: {t4: 1}
  nodes: {}
  says: [taint it, terminate it]
