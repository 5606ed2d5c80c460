# The defaults of image.repository, replicas, resources, affinity and priorityClassName are written in when the chart is packaged.
image:
  repository:
  # The chart's appVersion if empty. It may end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# One leads, and all serve the webhooks.
replicas:
resources:
affinity:
nodeSelector: {}
# Added to those that the manager needs, for control-plane Nodes and Interlock's own taints.
tolerations: []
topologySpreadConstraints: []
priorityClassName:
podLabels: {}
podAnnotations: {}
# The manager's flags by name, such as {node-dead-after: 10m, allow-cross-namespace-waves: true}.
flags: {}
# More environment variables, as in a container.
env: []
# These two need the Prometheus Operator. kube-prometheus-stack picks them up only if their labels have
# release: NAME, with the name of its own Helm release.
serviceMonitor:
  enabled: false
  labels: {}
  # Prometheus's own, as {name, namespace}. It gets the right to read the metrics.
  serviceAccount: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
