# The rest of the pod is in ../components/common/pod.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: eddywatch
spec:
  # Two instances with one name fence each other: never scale this, and never roll it.
  replicas: 1
  strategy: {type: Recreate}
  template:
    spec:
      containers:
        - name: eddywatch
          args: [run]
