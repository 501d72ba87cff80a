# The workers' traffic is unauthenticated pickles, on ports that torch picks at random. Whoever
# reaches those can run code in the service, so only the workers may.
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
