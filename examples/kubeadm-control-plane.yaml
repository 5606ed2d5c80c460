# Control-plane Nodes that join register with the start-up taint. A list of taints replaces kubeadm's default, so
# the control plane's own taint is listed too. The first Node, from initConfiguration, is left as it is: the
# operators that install the agents need somewhere to run.
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: control-plane
spec:
  template:
    spec:
      kubeadmConfigSpec:
        joinConfiguration:
          nodeRegistration:
            taints:
              - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
              - {key: interlock.cluster.x-k8s.io/not-ready, effect: NoSchedule}
