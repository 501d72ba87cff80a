apiVersion: v1
kind: Service
metadata:
  name: eddywatch
spec:
  clusterIP: None
  # The pods must find the first one before any of them can be ready.
  publishNotReadyAddresses: true
  ports:
    - {name: rendezvous, port: 29400}
