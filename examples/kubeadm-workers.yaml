# Workers register with the start-up taint, so no pod can land before the gates pass. Only a LifecyclePolicy that
# selects the Machines removes it.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          taints:
            - {key: interlock.cluster.x-k8s.io/not-ready, effect: NoSchedule}
