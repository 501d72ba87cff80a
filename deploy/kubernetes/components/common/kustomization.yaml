# What one process and a group have in common.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - network-policy.yaml

patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet}

configMapGenerator:
  - name: eddywatch
    literals:
      - EDDYWATCH_BOOTSTRAP_SERVERS=kafka:9092
      - EDDYWATCH_WINDOW=1m
      - EDDYWATCH_DEVICE=cpu
      - EDDYWATCH_CAPACITY=3000000  # so that a full store and its checkpoint fit the pod's memory

labels:
  - pairs: {app.kubernetes.io/name: eddywatch}
    includeSelectors: true
