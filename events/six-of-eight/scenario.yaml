version: 1
about: >-
  A gang of eight gets six nodes in its first zone. They are kept until the deadline and then released, and all eight
  run in the next zone.
duration: 15m
world: [account.yaml, cluster.yaml]
steps:
  - at: 0s
    deliver: {a10g-a: 6}
    fail:
      a10g-a: >-
        We currently do not have sufficient g5.12xlarge capacity in the Availability Zone you requested (us-east-1a).
        Launching EC2 instance failed.
  - {at: 10s, apply: job.yaml}
  - {at: 10m, nodes: {a10g-a: 6}}
expect:
  launched: {a10g-a: 6, a10g-b: 8}
  nodes: {a10g-b: 8}
  running: [ml/pretrain-*]
  says: [has until 12:10 UTC, whose time is up]
