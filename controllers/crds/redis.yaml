# The schema checks types only. The reconciler checks the rest and says why in a condition, so
# that a bad spec reads the same under this CRD and under the original one.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: redis.operators.cloud.tencent.com
spec:
  group: operators.cloud.tencent.com
  scope: Namespaced
  names: {kind: Redis, listKind: RedisList, plural: redis, singular: redis}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: Size, type: integer, jsonPath: .spec.size}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [mode, global]
              properties:
                mode: {type: string, description: "cluster or standalone. It cannot be changed."}
                size: {type: integer, format: int32, description: "Shards of a cluster, each a master and a replica. From 3 to 1000."}
                global:
                  type: object
                  required: [image]
                  properties:
                    image: {type: string}
                    imagePullPolicy: {type: string}
                    password: {type: string, description: "Plain text. The annotation ballast.ops/password-secret names a Secret instead."}
                    resources: &resources
                      type: object
                      properties:
                        requests: &strings {type: object, additionalProperties: {type: string}}
                        limits: *strings
                master: &role
                  type: object
                  properties:
                    service: &service {type: object, properties: {type: {type: string}}}
                    resources: *resources
                    redisConfig: *strings
                slave: *role
                standalone: *role
                service: *service
                redisConfig: *strings
                redisExporter:
                  type: object
                  properties:
                    enabled: {type: boolean}
                    image: {type: string}
                    imagePullPolicy: {type: string}
                    resources: *resources
                storage:
                  type: object
                  properties:
                    volumeClaimTemplate: &whole {type: object, x-kubernetes-preserve-unknown-fields: true}
                nodeSelector: *strings
                securityContext: *whole
                priorityClassName: {type: string}
                affinity: *whole
