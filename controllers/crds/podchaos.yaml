# The schema keeps unknown fields: pruning a misspelt selector would widen the blast in silence,
# whereas the reconciler refuses it by name. As under Chaos Mesh, status is no subresource.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podchaos.chaos-mesh.org
spec:
  group: chaos-mesh.org
  scope: Namespaced
  names: {kind: PodChaos, listKind: PodChaosList, plural: podchaos, singular: podchaos}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Action, type: string, jsonPath: .spec.action}
        - {name: Duration, type: string, jsonPath: .spec.duration}
        - {name: Desired, type: string, jsonPath: .status.experiment.desiredPhase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
