# Three PostgreSQL members under Patroni, which keeps its state in ConfigMaps and labels the primary role=master.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pg
  labels: &labels
    application: patroni
    cluster-name: pg
spec:
  replicas: 3
  podManagementPolicy: Parallel
  # A rolling update would restart the primary with no switchover.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: pg
      terminationGracePeriodSeconds: 20
      containers:
        - name: postgres
          image: localhost/patroni:lab
          args: [patroni, /config/patroni.yaml]
          env:
            - name: PATRONI_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: PATRONI_KUBERNETES_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: PATRONI_KUBERNETES_POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: PATRONI_POSTGRESQL_CONNECT_ADDRESS, value: "$(PATRONI_KUBERNETES_POD_IP):5432"}
            - {name: PATRONI_RESTAPI_CONNECT_ADDRESS, value: "$(PATRONI_KUBERNETES_POD_IP):8008"}
            - {name: PATRONICTL_CONFIG_FILE, value: /config/patroni.yaml}
          envFrom:
            - secretRef: {name: pg-auth}
          ports:
            - {name: postgres, containerPort: 5432}
            - {name: patroni, containerPort: 8008}
          readinessProbe:
            periodSeconds: 2
            httpGet: {port: patroni, path: /readiness}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: pg-patroni}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pg-patroni
data:
  patroni.yaml: |
    scope: pg
    kubernetes:
      labels: {application: patroni}
    restapi:
      listen: 0.0.0.0:8008
    postgresql:
      listen: 0.0.0.0:5432
      data_dir: /data/postgres
      basebackup: {checkpoint: fast}
      parameters: {shared_buffers: 16MB, unix_socket_directories: /tmp}
      pg_hba:
        - host all all all scram-sha-256
        - host replication replicator all scram-sha-256
    bootstrap:
      # pg_rewind needs the checksums.
      initdb: [data-checksums, {locale: C}, {encoding: UTF8}]
      dcs:
        loop_wait: 2
        retry_timeout: 5
        ttl: 20
        postgresql: {use_pg_rewind: true}
---
apiVersion: v1
kind: Secret
metadata:
  name: pg-auth
stringData:
  PATRONI_SUPERUSER_USERNAME: postgres
  PATRONI_SUPERUSER_PASSWORD: lab-postgres
  PATRONI_REPLICATION_USERNAME: replicator
  PATRONI_REPLICATION_PASSWORD: lab-replicator
  PATRONI_RESTAPI_USERNAME: patroni
  PATRONI_RESTAPI_PASSWORD: lab-patroni
---
apiVersion: v1
kind: Service
metadata:
  name: pg
spec:
  selector:
    cluster-name: pg
    role: master
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pg
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pg
rules:
  - apiGroups: [""]
    resources: [pods, configmaps]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pg
subjects:
  - {kind: ServiceAccount, name: pg}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pg
