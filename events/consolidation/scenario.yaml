version: 1
about: >-
  Two replicas have eight GPUs to themselves. Once they have run long enough for a move to pay, two small nodes are
  launched, the replicas move one at a time, and the large node goes.
duration: 22m
world: [account.yaml, cluster.yaml, workloads.yaml]
settings: {consolidate: replicas}
steps:
  - {at: 14m, expect: {launched: {}, evictions: 0}}
expect:
  launched: {small: 2}
  nodes: {small: 2}
  evictions: 2
  closed: 0
  minReady: {ml/serve-*: 1}
