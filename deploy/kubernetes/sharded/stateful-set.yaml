# One worker in each pod. The rest of the pod is in ../components/common/pod.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: eddywatch
spec:
  replicas: 2 # and PODS below
  serviceName: eddywatch
  # No pod is ready until all have started.
  podManagementPolicy: Parallel
  # A rolling update would mix two versions in one group. Delete all pods together instead.
  updateStrategy: {type: OnDelete}
  template:
    spec:
      containers:
        - name: eddywatch
          command: [tini, --, sh, -ec]
          # This is torchrun's static rendezvous. c10d would unpickle whatever reaches its port.
          args:
            - |
              exec torchrun --nnodes "$PODS" --nproc-per-node 1 --max-restarts 1000 \
                --node-rank "${POD_NAME##*-}" \
                --master-addr "${POD_NAME%-*}-0.eddywatch" --master-port 29400 \
                --no-python eddywatch run
          env:
            - {name: PODS, value: "2"}
            # Not --shutdown-timeout, which torchrun 2.11 rejects. It ignores this, and waits 30 s.
            - {name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT, value: "110"}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
