# Workers are drained one at a time, and only when their pods have somewhere to go. A single replica gets its
# successor first, and load balancers get a minute to stop using the Node. See docs/tasks/draining.md.
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata:
  name: gentle-drain
spec:
  machineSelector:
    matchLabels: {pool: workers}
  replacement:
    maxConcurrentDrains: 1
  drain:
    surge: true
    leaveLoadBalancersSeconds: 60
