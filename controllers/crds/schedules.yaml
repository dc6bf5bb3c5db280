# The schema keeps unknown fields: pruning a misspelt selector would widen the blast in silence,
# whereas the reconciler refuses it by name. As under Chaos Mesh, status is no subresource.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedules.chaos-mesh.org
spec:
  group: chaos-mesh.org
  scope: Namespaced
  names: {kind: Schedule, listKind: ScheduleList, plural: schedules, singular: schedule}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Schedule, type: string, jsonPath: .spec.schedule}
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
