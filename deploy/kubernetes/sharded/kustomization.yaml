apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - network-policy.yaml
  - service.yaml
  - stateful-set.yaml
  - volume.yaml

components:
  - ../components/common

patches:
  - path: patience.yaml
