# All workers write to one folder, so this needs a storage class that several nodes can mount.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: eddywatch
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 40Gi}
