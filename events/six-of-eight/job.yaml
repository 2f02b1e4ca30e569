apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: ml}
spec:
  parallelism: 8
  template:
    metadata:
      annotations:
        gpuscaler/gang: pretrain
        gpuscaler/gang-size: '8'
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.example.com/train:1
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {nvidia.com/gpu: 4}
