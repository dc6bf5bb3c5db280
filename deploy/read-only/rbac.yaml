apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-read
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims, events, configmaps]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [chaos-mesh.org]
    resources: [podchaos, networkchaos, stresschaos, schedules, iochaos, timechaos, dnschaos, httpchaos,
      jvmchaos, kernelchaos, blockchaos, awschaos, azurechaos, gcpchaos, physicalmachinechaos]
    verbs: [get, list, watch]
  - apiGroups: [operators.cloud.tencent.com]
    resources: [redis]
    verbs: [get, list, watch]
  - apiGroups: [pingcap.com]
    resources: [tidbclusters]
    verbs: [get, list, watch]
  - apiGroups: [workloads.kubeblocks.io]
    resources: [instancesets, replicatedstatemachines]
    verbs: [list, watch]
  - apiGroups: [postgresql.cnpg.io]
    resources: [clusters]
    verbs: [get, list, watch]
  # Cluster-wide: zones, cordons, misspelt namespaces, classes that cannot grow, and other operators at work
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ballast-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ballast-read}
subjects:
  - {kind: ServiceAccount, name: ballast}
