# No worker answers while a pod is missing. Restarting the others would only delay its return.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: eddywatch
spec:
  template:
    spec:
      containers:
        - name: eddywatch
          startupProbe: {failureThreshold: 180}
          livenessProbe: {failureThreshold: 40}
