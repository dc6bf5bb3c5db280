# shellcheck shell=bash
# Everything that runs once for the whole cluster.

start_control_plane() {
  # The quota has room for the benchmark's pods and their history.
  spawn etcd etcd --data-dir="$LAB/etcd" --quota-backend-bytes=$((4 << 30))
  spawn apiserver kube-apiserver \
    --etcd-servers=http://127.0.0.1:2379 \
    --advertise-address=10.244.0.1 \
    --secure-port="$LAB_PORT" \
    --service-cluster-ip-range=10.96.0.0/16 \
    --tls-cert-file="$LAB/server.crt" \
    --tls-private-key-file="$LAB/server.key" \
    --token-auth-file="$LAB/users.csv" \
    --authorization-mode=RBAC \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$LAB/server.key" \
    --service-account-signing-key-file="$LAB/server.key" \
    --kubelet-preferred-address-types=InternalIP \
    --allow-privileged
  await "the API server" kubectl get --raw=/readyz
  spawn relay socat "UNIX-LISTEN:$LAB/apiserver.sock,fork,backlog=128" "TCP4:127.0.0.1:$LAB_PORT,nodelay"

  local shared=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
  spawn scheduler kube-scheduler "${shared[@]}"
  spawn controller-manager kube-controller-manager "${shared[@]}" \
    --root-ca-file="$LAB/server.crt" \
    --service-account-private-key-file="$LAB/server.key" \
    --flex-volume-plugin-dir="$LAB/volume-plugins" \
    --kube-api-qps=200 --kube-api-burst=400
}

# The nodes share a network namespace, so one kube-proxy serves them all.
start_services() {
  # The zeros stop kube-proxy from changing settings of the whole machine.
  spawn kube-proxy kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --masquerade-all --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  cat >"$LAB/Corefile" <<CONFIG
.:53 {
  bind 10.244.0.1
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG lab
    ttl 1
  }
}
CONFIG
  spawn coredns coredns -conf "$LAB/Corefile"
}
