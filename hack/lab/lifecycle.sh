# shellcheck shell=bash
# Starts and stops the cluster from outside its namespaces.

up() {
  if has_ended cluster; then
    [[ $LAB_NODES == [123] ]] || fail "LAB_NODES must be 1, 2 or 3"
    install_lab
    down
    mkdir -m 700 "$LAB" || fail "set LAB to a folder that does not exist yet"
    mkdir "$LAB/log"
    # down runs from any shell, which may be in other cgroups.
    cp /proc/self/cgroup "$LAB/parent-cgroups"
    echo "$LAB_NODES" >"$LAB/node-count"
    write_credentials
    mend_link
    # A bare environment keeps the user's proxy settings away from the cluster.
    daemon cluster env -i LAB="$LAB" LAB_PORT="$LAB_PORT" TOOLS="$TOOLS" HOME="$LAB" KUBECONFIG="$KUBECONFIG" \
      PATH="$TOOLS/cluster/bin:$TOOLS/kubectl/bin:/usr/sbin:/usr/bin:/sbin:/bin" \
      unshare --cgroup --ipc --mount --net --pid --uts --fork --kill-child --mount-proc "$LAB_SOURCE/cluster/init" "$LAB"
  fi
  mend_link
  local number
  for number in $(seq "$(<"$LAB/node-count")"); do
    await_cluster "node $(node_name "$number")" wait "node/$(node_name "$number")" --for=condition=Ready --timeout=3s
  done
  await_cluster "the default service account" get serviceaccount default
  await_cluster "the storage classes" get storageclass standard fast fixed
}

# await_cluster WHAT KUBECTL-ARGUMENT...
await_cluster() {
  await "$1" answers_or_ended "${@:2}"
  is_running cluster || fail "the cluster ended; see the logs in $LAB/log"
}

answers_or_ended() { has_ended cluster || kubectl --request-timeout=10s "$@"; }

print_variables() {
  # shellcheck disable=SC2016 # PATH is for the caller's shell to expand.
  printf 'export LAB=%q LAB_PORT=%q KUBECONFIG=%q PATH=%q:"$PATH"\n' "$LAB" "$LAB_PORT" "$KUBECONFIG" "$TOOLS/kubectl/bin"
}

down() {
  # Only a folder that up made is ever deleted.
  [[ -f $LAB/parent-cgroups ]] || return 0
  cut_link
  # unshare outlives its child, the lab's process 1, which in turn outlives every other process of the lab.
  has_ended cluster || kill -s KILL "$(pgrep --parent "$(<"$LAB/cluster.pid")")"
  await "the cluster to end" has_ended cluster
  remove_cgroups
  rm -rf "$LAB"
}

# containerd keeps its containers' cgroups under k8s.io, and a killed containerd leaves them behind.
# The kernel refuses to remove one that is in use.
remove_cgroups() {
  local controllers path parent
  while IFS=: read -r _ controllers path; do
    parent=/sys/fs/cgroup/${controllers#name=}
    [[ -n $controllers || ! -d /sys/fs/cgroup/unified ]] || parent=/sys/fs/cgroup/unified
    find "$parent$path/k8s.io" -depth -type d -exec rmdir {} + 2>/dev/null || true
  done <"$LAB/parent-cgroups"
}

# with_lab COMMAND... leaves a lab that was up before.
with_lab() {
  is_running cluster || trap down EXIT
  up
  BALLAST_E2E_KUBECONFIG=$KUBECONFIG "$@"
}
