# One NVIDIA GPU for each pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - {name: eddywatch, newTag: 0.1.0-cuda}

# With `auto`, a GPU that is missing would go unnoticed.
configMapGenerator:
  - name: eddywatch
    behavior: merge
    literals: [EDDYWATCH_DEVICE=cuda]

patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet}
