version: 1
about: >-
  Room for two notebooks is kept from 08:00 to 09:00 in Berlin. The clocks go forward overnight, so that is 07:00 UTC on
  Saturday and 06:00 UTC on Sunday. A notebook starts at once, and its room is refilled.
start: 2027-03-27T06:55:00Z
duration: 24h20m
world: [account.yaml, cluster.yaml]
settings:
  groups:
    t4:
      headroom:
        pods: 2
        requests: {nvidia.com/gpu: 1, cpu: 1, memory: 4Gi}
        days: Sat-Sun
        hours: 08:00-09:00
        timeZone: Europe/Berlin
steps:
  - {at: 4m, nodes: {}}
  - {at: 7m, nodes: {t4: 2}}
  - {at: 1h15m, nodes: {}}
  - {at: 23h4m, nodes: {}}
  - {at: 23h7m, nodes: {t4: 2}}
  - {at: 23h20m, apply: notebook.yaml}
  - {at: 23h22m, nodes: {t4: 3}}
expect:
  launched: {t4: 5}
  nodes: {t4: 1}
  running: [ml/notebook]
  says: [for its headroom]
