# A Redis primary and two replicas, each with a Sentinel in its pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  serviceName: queue
  replicas: 3
  selector:
    matchLabels: &labels
      app: queue
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 10
      containers:
        - name: redis
          image: redis:7.0
          command: [sh, /scripts/start.sh, redis]
          env: &env
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: queue-auth, key: password}
            - {name: REDISCLI_AUTH, value: $(REDIS_PASSWORD)}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            periodSeconds: 2
            exec:
              command: [sh, -c, "redis-cli info replication | grep -E '^(role:master|master_link_status:up)'"]
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: data, mountPath: /data}
        - name: sentinel
          image: redis:7.0
          command: [sh, /scripts/start.sh, sentinel]
          env: *env
          ports:
            - {name: sentinel, containerPort: 26379}
          readinessProbe:
            periodSeconds: 2
            tcpSocket: {port: sentinel}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - name: scripts
          configMap: {name: queue-scripts}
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
  name: queue-scripts
data:
  start.sh: |
    # After a failover only the Sentinels know the primary. When none answers, this is the first start.
    find_primary() {
      for peer in queue-0 queue-1 queue-2; do
        timeout 2 redis-cli -h $peer.queue -p 26379 sentinel get-master-addr-by-name main | grep '\.queue$' && return
      done 2>/dev/null
      echo queue-0.queue
    }
    self=$(hostname).queue
    primary=$(find_primary)

    if [ "$1" = redis ]; then
      set -- --requirepass "$REDIS_PASSWORD" --masterauth "$REDIS_PASSWORD" --replica-announce-ip "$self"
      [ "$primary" = "$self" ] || set -- "$@" --replicaof "$primary" 6379
      exec redis-server "$@" --appendonly yes --repl-diskless-sync-delay 0
    fi

    # A Sentinel exits if it cannot resolve its primary.
    until ping -c 1 -W 1 "$primary" >/dev/null 2>&1; do sleep 1; done
    # A fixed id keeps the others from counting a restarted Sentinel twice.
    cat >/tmp/sentinel.conf <<CONFIG
    sentinel myid $(printf %s "$self" | sha1sum | head -c 40)
    sentinel announce-ip $self
    sentinel announce-hostnames yes
    sentinel resolve-hostnames yes
    sentinel monitor main $primary 6379 2
    sentinel down-after-milliseconds main 3000
    sentinel failover-timeout main 10000
    sentinel auth-pass main $REDIS_PASSWORD
    requirepass $REDIS_PASSWORD
    CONFIG
    exec redis-server /tmp/sentinel.conf --sentinel
---
apiVersion: v1
kind: Secret
metadata:
  name: queue-auth
stringData:
  password: lab-queue
---
apiVersion: v1
kind: Service
metadata:
  name: queue
spec:
  clusterIP: None
  # A replica looks up its primary before it is Ready.
  publishNotReadyAddresses: true
  selector:
    app: queue
  ports:
    - {name: redis, port: 6379}
    - {name: sentinel, port: 26379}
