version: 1
about: >-
  Both groups are empty and have no resource tags. A Job's selector and toleration pick one. An event exporter
  reports the same pod twice, which changes nothing.
duration: 4m
world: [account.yaml, cluster.yaml]
machines:
  speech:
    labels: {team: speech}
    taints: [{key: team, value: speech, effect: NoSchedule}]
steps:
  - {at: 5s, apply: job.yaml}
  - {at: 6s, event: failed-scheduling.json}
  - {at: 7s, event: failed-scheduling.json}
expect:
  launched: {speech: 2}
  running: [ml/transcribe-0, ml/transcribe-1]
