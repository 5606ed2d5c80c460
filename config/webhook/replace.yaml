# The annotation replace has the manager delete a Machine. The API server checks who sets it, so that holds while no
# manager runs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: replace-needs-delete
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], resources: [machines], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: newly-asked-for
    expression: >-
      'interlock.cluster.x-k8s.io/replace' in object.metadata.?annotations.orValue({}) && (oldObject == null ||
      oldObject.metadata.?annotations[?'interlock.cluster.x-k8s.io/replace'] != object.metadata.?annotations[?'interlock.cluster.x-k8s.io/replace'])
  validations:
  - expression: authorizer.group('cluster.x-k8s.io').resource('machines').namespace(request.namespace).name(object.metadata.?name.orValue('')).check('delete').allowed()
    reason: Forbidden
    message: the annotation interlock.cluster.x-k8s.io/replace has the Machine deleted, so setting it takes the right to delete that Machine
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: replace-needs-delete
spec:
  policyName: replace-needs-delete
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: no-replace-in-templates
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [cluster.x-k8s.io]
      apiVersions: ["*"]
      resources: [machinedeployments, machinesets, machinepools, clusters, clusterclasses]
      operations: [CREATE, UPDATE]
    - {apiGroups: [controlplane.cluster.x-k8s.io], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE]}
  variables:
  - name: spec
    expression: dyn(object).?spec.orValue({})
  # A Cluster has these under spec.topology, and a ClusterClass under spec.
  - name: topology
    expression: variables.spec.?topology.orValue(variables.spec)
  # In v1beta1 a ClusterClass has a pool's metadata under template.
  - name: pools
    expression: variables.topology.?workers.?machineDeployments.orValue([]) + variables.topology.?workers.?machinePools.orValue([])
  - name: templates
    expression: >-
      [variables.spec.?template.orValue({}), variables.spec.?machineTemplate.orValue({}), variables.spec.?template.?spec.?machineTemplate.orValue({}),
      variables.topology.?controlPlane.orValue({})] + variables.pools + variables.pools.map(pool, pool.?template.orValue({}))
  validations:
  - expression: >-
      !variables.templates.exists(template, 'interlock.cluster.x-k8s.io/replace' in template.?metadata.?annotations.orValue({}))
    reason: Invalid
    message: >-
      the annotation interlock.cluster.x-k8s.io/replace must not be in a Machine template, where it would replace Machines for ever.
      Put it on one Machine, or use spec.rollout.after or a policy's replacement.maxAgeSeconds
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: no-replace-in-templates
spec:
  policyName: no-replace-in-templates
  validationActions: [Deny]
