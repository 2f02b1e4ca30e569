apiVersion: batch/v1
kind: Job
metadata: {name: transcribe, namespace: ml}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {team: speech}
      tolerations: [{key: team, value: speech}]
      containers:
        - name: main
          image: registry.example.com/transcribe:1
          resources:
            limits: {cpu: 6, memory: 24Gi, nvidia.com/gpu: 1}
