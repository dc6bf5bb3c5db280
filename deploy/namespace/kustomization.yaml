# Works in its own namespace, with no right outside it. From there it cannot see other operators,
# so take out of --manage each system that has one: KubeBlocks, Chaos Mesh, redis-operator.
namespace: ballast
resources:
  - ../base
  - rbac.yaml
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--manage=roles,chaos,redis"}
