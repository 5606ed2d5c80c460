# Which Cluster API contract each release series follows. `make release` refuses a version that is not listed.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
- major: 0
  minor: 1
  contract: v1beta2
