# shellcheck shell=bash
# Keeps what the cluster changes away from the machine.

# In a new cgroup namespace, a fresh mount starts at the caller's own cgroup. The containers nest under that.
mount_cgroups() {
  local mounts folder type options
  mounts=$(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
  mount -t sysfs sysfs /sys
  # Version 1 has one mount for each controller, and needs a place for them.
  if [[ $mounts == *" cgroup "* ]]; then mount -t tmpfs tmpfs /sys/fs/cgroup; fi
  while read -r folder type options; do
    mount --mkdir -t "$type" -o "$options" "$type" "$folder"
  done <<<"$mounts"
}

# No namespace covers these settings, and the kubelet writes them. It gets plain files instead.
shield_sysctls() {
  local setting copy
  mkdir "$LAB/sysctls"
  for setting in /proc/sys/vm/{overcommit_memory,panic_on_oom} /proc/sys/kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    [[ -f $setting ]] || continue
    copy=$LAB/sysctls/${setting##*/}
    cat "$setting" >"$copy"
    mount --bind "$copy" "$setting"
  done
}

# One bridge joins all nodes and pods. It has no route to the machine or beyond.
make_network() {
  ip link set lo up
  # Without a fixed MAC address, the bridge takes another as pods come and go.
  ip link add cni0 address 02:ba:11:a5:70:01 up type bridge
  ip route add 10.96.0.0/16 dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
}
