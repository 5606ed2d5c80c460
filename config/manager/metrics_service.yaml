apiVersion: v1
kind: Service
metadata:
  name: metrics-service
  labels:
    app.kubernetes.io/component: metrics
spec:
  selector:
    control-plane: controller-manager
  ports:
  - {name: metrics, port: 8443, targetPort: metrics}
