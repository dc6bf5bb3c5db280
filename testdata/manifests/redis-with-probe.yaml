# A plain StatefulSet whose Service follows its primary. `ballast --no-ui` turns the sidecar's
# reports into the label that the Service selects.
apiVersion: v1
kind: ServiceAccount
metadata: {name: cache}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: role-probe}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [events], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: role-probe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: role-probe}
subjects: [{kind: ServiceAccount, name: cache}]
---
apiVersion: v1
kind: Service
metadata: {name: cache-primary}
spec:
  selector: {app: cache, kubeblocks.io/role: master}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
  annotations:
    ballast.ops/roles: master,slave # the first is the exclusive primary
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      serviceAccountName: cache
      containers:
        - name: redis
          image: redis:7.0
          args: [--protected-mode, "no", --repl-diskless-sync-delay, "0"]
        # The sidecar's image needs both ballast and the command that it runs.
        - name: role
          image: redis:7.0
          command: [/opt/ballast/ballast, probe, --, redis-cli, role]
          volumeMounts: [{name: ballast, mountPath: /opt/ballast}]
      volumes:
        - name: ballast
          hostPath: {path: /opt/ballast}
