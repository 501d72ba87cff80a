# Nothing may connect, except to the metrics from the namespace `monitoring`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: eddywatch
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: eddywatch}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: metrics
