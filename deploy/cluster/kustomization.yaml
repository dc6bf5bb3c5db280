# Reconciles what is handed to ballast, in every namespace.
namespace: ballast
resources:
  - ../read-only
  - rbac.yaml
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/5, value: --readonly}
      - {op: remove, path: /spec/template/spec/containers/0/args/5}
