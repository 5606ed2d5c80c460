# kube-prometheus-stack picks this up only if you add the label release: NAME, with the name of the stack's Helm release.
# For the Prometheus Operator. Prometheus's service account needs the ClusterRole interlock-metrics-reader.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: interlock
  namespace: interlock-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: metrics
      cluster.x-k8s.io/provider: addon-interlock
  endpoints:
  - port: metrics
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    tlsConfig:
      # Like Cluster API's, the diagnostics endpoint makes its own certificate at start.
      insecureSkipVerify: true
