# Watches every namespace, for findings and metrics, and changes nothing.
namespace: ballast
resources:
  - ../base
  - rbac.yaml
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --all-namespaces}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --readonly}
