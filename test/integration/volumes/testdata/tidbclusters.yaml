# A stand-in for the TidbCluster CRD, with no schema. BALLAST_UPSTREAM replaces it with the real one.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tidbclusters.pingcap.com
spec:
  group: pingcap.com
  scope: Namespaced
  names: {kind: TidbCluster, plural: tidbclusters, shortNames: [tc]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
