---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: simmachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    kind: SimMachineTemplate
    listKind: SimMachineTemplateList
    plural: simmachinetemplates
    singular: simmachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              template:
                properties:
                  metadata:
                    minProperties: 1
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    properties:
                      bootDelay:
                        type: string
                      cpus:
                        format: int64
                        type: integer
                      image:
                        type: string
                      neverJoins:
                        type: boolean
                      nodeLabels:
                        additionalProperties:
                          type: string
                        type: object
                      providerID:
                        type: string
                      staticPods:
                        items:
                          type: string
                        type: array
                      taints:
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            timeAdded:
                              format: date-time
                              type: string
                            value:
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                    type: object
                required:
                - spec
                type: object
            required:
            - template
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
