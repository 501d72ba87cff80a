apiVersion: apps/v1
kind: Deployment # the patch applies to a StatefulSet too
metadata:
  name: eddywatch
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: eddywatch
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # NCCL needs more shared memory than a container's 64 MB.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
