apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ballast
rules:
  # Looking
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
  # Locks and journals
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, patch, delete]
  # Role labels, faults, restarts, and their Events
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Experiments
  - apiGroups: [chaos-mesh.org]
    resources: [podchaos, networkchaos, stresschaos, schedules]
    verbs: [create, update, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Stopping what Chaos Mesh runs. Its webhook lets only those change an object who may create its
  # kind, and asks for that in the singular.
  - apiGroups: [chaos-mesh.org]
    resources: [iochaos, timechaos, dnschaos, httpchaos, jvmchaos, kernelchaos, blockchaos, awschaos,
      azurechaos, gcpchaos, physicalmachinechaos]
    verbs: [create, patch, delete]
  - apiGroups: [chaos-mesh.org]
    resources: [workflows]
    verbs: [get, list, patch, delete]
  - apiGroups: [chaos-mesh.org]
    resources: [workflownodes]
    verbs: [list]
  - apiGroups: [chaos-mesh.org]
    resources: [schedule, workflow]
    verbs: [create]
  # The Job that restores a paused pod, and that Job's own rights
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create]
  # Network and stress faults
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers]
    verbs: [patch]
  # container-kill
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  # Resizes, scaling and Redis resources. Secrets hold Redis passwords and a saved StatefulSet.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [create, update, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [pingcap.com]
    resources: [tidbclusters]
    verbs: [patch]
  # Redis resources
  - apiGroups: [operators.cloud.tencent.com]
    resources: [redis]
    verbs: [create, update]
  - apiGroups: [operators.cloud.tencent.com]
    resources: [redis/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, update]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, update]
  # Why a member is down
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Switchovers, restarts and drains
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [postgresql.cnpg.io]
    resources: [clusters, clusters/status]
    verbs: [patch]
  - apiGroups: [postgres-operator.crunchydata.com]
    resources: [postgresclusters]
    verbs: [get, patch]
  # Reaching databases and PD from outside the cluster
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ballast
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ballast}
subjects:
  - {kind: ServiceAccount, name: ballast}
