apiVersion: v1
kind: ServiceAccount
metadata:
  name: ballast
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ballast
  labels: {app.kubernetes.io/name: ballast}
spec:
  # Both are active, and take each piece of work by Lease.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: ballast}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ballast
        # No experiment may pause what is to end it.
        ballast.ops/protected: "true"
    spec:
      serviceAccountName: ballast
      # Work gets 30 s after SIGTERM to reach a safe point, and then releases its Leases.
      terminationGracePeriodSeconds: 45
      # A Service named ballast would otherwise add BALLAST_ variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: ballast}
      containers:
        - name: ballast
          # No image is published: build deploy/Dockerfile, and name yours in a kustomization.
          image: localhost/ballast:unset
          args: [--no-ui, "--listen=:8080", --log-format=json, --state-dir=/state]
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Memory follows the number of pods watched, so no limit fits all.
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
      volumes:
        - {name: state, emptyDir: {}}
