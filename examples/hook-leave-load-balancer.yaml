# Takes a Node out of an external load balancer before its pods are evicted. The endpoint answers 202 while
# connections are still draining, and 200 once they are gone.
apiVersion: v1
kind: Secret
metadata:
  name: load-balancer
stringData:
  Authorization: Bearer replace-me
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata:
  name: leave-load-balancer
spec:
  http:
    url: https://lb.example.com/v1/members/retire
    secretName: load-balancer
  timeoutSeconds: 300
---
apiVersion: interlock.cluster.x-k8s.io/v1alpha1
kind: LifecyclePolicy
metadata:
  name: leave-load-balancer
spec:
  machineSelector:
    matchLabels: {pool: ingress}
  hooks:
    preDrain: [leave-load-balancer]
