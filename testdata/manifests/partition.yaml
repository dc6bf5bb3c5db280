# Cuts a leader off from its followers. It needs --chaos-image and a real node.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata:
  name: leader-cut-off
spec:
  action: partition
  direction: both
  mode: one
  duration: 1m
  selector:
    labelSelectors:
      kubeblocks.io/role: leader
  target:
    mode: all
    selector:
      labelSelectors:
        kubeblocks.io/role: follower
