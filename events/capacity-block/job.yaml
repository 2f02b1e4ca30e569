apiVersion: batch/v1
kind: Job
metadata: {name: finetune, namespace: ml}
spec:
  parallelism: 2
  template:
    metadata:
      annotations:
        gpuscaler/gang: finetune
        gpuscaler/gang-size: '2'
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.example.com/train:1
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {nvidia.com/gpu: 8}
