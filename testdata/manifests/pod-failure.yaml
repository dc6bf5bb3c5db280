# Pauses one follower of the demo's database for 30 seconds.
apiVersion: chaos-mesh.org/v1alpha1
kind: PodChaos
metadata:
  name: follower-down
spec:
  action: pod-failure
  mode: fixed-percent
  value: "50"
  duration: 30s
  selector:
    labelSelectors:
      kubeblocks.io/role: follower
