# A stand-in for the CRD of KubeBlocks up to 0.8.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: replicatedstatemachines.workloads.kubeblocks.io}
spec:
  group: workloads.kubeblocks.io
  scope: Namespaced
  names: {kind: ReplicatedStateMachine, plural: replicatedstatemachines}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
