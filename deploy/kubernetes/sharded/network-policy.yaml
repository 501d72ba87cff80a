# The workers' traffic has no authentication or encryption, and uses ports that torch picks at
# random. Whoever reaches those can read or forge transactions, so only the workers may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: eddywatch-workers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: eddywatch}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: eddywatch}
