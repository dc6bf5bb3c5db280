# shellcheck shell=bash
# The lab's programs and images.

install_lab() {
  debian_install containerd runc containernetworking-plugins iproute2 iptables nftables socat openssl procps python3 \
    busybox-static stress-ng redis-server postgresql patroni
  install_test_programs
  conda_install cluster kubernetes-server=1.34.3 kubernetes-node=1.34.3 etcd=3.4.16 coredns=1.8.4
  python3 -B "$LAB_SOURCE/images.py" "$TOOLS"
}

install_bench() {
  debian_install tmux
  conda_install k9s k9s=0.50.18
  PATH=$TOOLS/k9s/bin:$PATH
}
