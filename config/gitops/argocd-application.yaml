# Merge the syncPolicy into the Application that has a Cluster's pools and policies. See docs/tasks/gitops.md.
#
# Argo CD starts no sync while another runs, and a sync waits for health only if it has several steps. So give this
# Application's manifests no sync waves and no hooks, and do not set PruneLast.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: staging
  namespace: argocd
spec:
  syncPolicy:
    automated: {}
    # By default a sync that has failed is tried five more times at the same commit, and a revert waits for that.
    retry:
      refresh: true
      limit: 30
      backoff: {duration: 10s, factor: 1}
