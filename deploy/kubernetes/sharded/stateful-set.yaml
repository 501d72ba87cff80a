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
          args:
            - |
              case $POD_NAME in *-0) is_host=1 ;; *) is_host=0 ;; esac
              exec torchrun --nnodes "$PODS" --nproc-per-node 1 --max-restarts 1000 \
                --rdzv-backend c10d --rdzv-id eddywatch \
                --rdzv-endpoint "${POD_NAME%-*}-0.eddywatch:29400" \
                --rdzv-conf "is_host=$is_host,read_timeout=600" --local-addr "$POD_IP" \
                --no-python eddywatch run
          env:
            - {name: PODS, value: "2"}
            - {name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE, value: "1"}
            # Not --shutdown-timeout, which torchrun 2.11 rejects. It ignores this, and waits 30 s.
            - {name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT, value: "110"}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
