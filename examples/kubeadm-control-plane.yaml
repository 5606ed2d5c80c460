# Control-plane Nodes that join register with the start-up taint. It goes in the kubelet's flag, because kubeadm applies
# nodeRegistration.taints to a control-plane Node only after it has registered. The control plane's own taint is listed
# too, so that the Node has it even if the gates pass before kubeadm adds it. The first Node, from initConfiguration, is
# left as it is: the operators that install the agents need somewhere to run.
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
            kubeletExtraArgs:
              - name: register-with-taints
                value: node-role.kubernetes.io/control-plane:NoSchedule,interlock.cluster.x-k8s.io/not-ready:NoSchedule
