apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: eddywatch
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: eddywatch}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
