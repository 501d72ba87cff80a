apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: eddywatch
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
