version: 1
about: >-
  A job waits for its Capacity Block, runs in it, and is drained before EC2 ends it. No paid node is launched. The block
  is far shorter than any that AWS sells.
duration: 1h32m
world: [account.yaml, cluster.yaml]
settings:
  groups:
    h100-block: {paidFallback: false}
steps:
  - {at: 10s, apply: job.yaml}
  - {at: 9m, nodes: {}}
  - {at: 11m, nodes: {h100-block: 2}}
  - {at: 44m, nodes: {h100-block: 2}}
  - {at: 48m, nodes: {}}
expect:
  launched: {h100-block: 2}
  nodes: {}
  says: [opens at 12:10 UTC, too soon for a new node, as its Capacity Block ends, ended at 13:30 UTC]
