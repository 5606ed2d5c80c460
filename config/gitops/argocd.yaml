# Health checks for Argo CD. Merge the data into its ConfigMap. See docs/tasks/gitops.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.interlock.cluster.x-k8s.io_LifecyclePolicy: |
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Interlock has yet to see this spec"}
    end
    local conditions = {}
    for _, condition in ipairs(obj.status.conditions) do
      conditions[condition.type] = condition
    end
    if obj.spec.mode == "DryRun" then
      return {status = "Healthy", message = conditions.Ready.message}
    elseif conditions.Stalled.status == "True" then
      return {status = "Degraded", message = conditions.Stalled.message}
    elseif conditions.RolloutComplete.status == "True" then
      return {status = "Healthy", message = conditions.Ready.message}
    end
    return {status = "Progressing", message = conditions.RolloutComplete.message}
  # A commit changes a pool and not its policy, whose status then still describes the last rollout for a moment.
  resource.customizations.health.cluster.x-k8s.io_MachineDeployment: &rolled-out |
    if obj.spec.paused then
      return {status = "Suspended", message = "It is paused"}
    end
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Cluster API has yet to see this spec"}
    end
    -- Argo CD reads an object in the version of its manifest. v1beta1 has these conditions under status.v1beta2.
    local conditions = {}
    for _, condition in ipairs((status.v1beta2 or status).conditions or {}) do
      conditions[condition.type] = condition
    end
    local wanted = {{"RollingOut", "False"}, {"Available", "True"}}
    if obj.kind == "Cluster" then
      wanted = {{"InfrastructureReady", "True"}, {"ControlPlaneInitialized", "True"}, {"RollingOut", "False"}}
      if obj.spec.topology ~= nil then
        wanted[#wanted + 1] = {"TopologyReconciled", "True"}
      end
    end
    for _, want in ipairs(wanted) do
      local condition = conditions[want[1]] or {status = "missing"}
      if condition.status ~= want[2] then
        return {status = "Progressing", message = want[1] .. " is " .. condition.status .. ". " .. (condition.message or "")}
      end
    end
    -- A MachineDeployment's RollingOut lags behind its observedGeneration, and this count does not.
    local updated = ((status.deprecated or {}).v1beta1 or status).updatedReplicas
    if obj.kind == "MachineDeployment" and updated ~= nil and updated ~= status.replicas then
      return {status = "Progressing", message = "Some Machines are of an earlier template"}
    end
    return {status = "Healthy"}
  resource.customizations.health.cluster.x-k8s.io_Cluster: *rolled-out
  resource.customizations.health.controlplane.cluster.x-k8s.io_KubeadmControlPlane: *rolled-out
  # Cluster API counts a held Machine as not healthy, for which Argo CD's own check says Degraded.
  resource.customizations.health.cluster.x-k8s.io_MachineHealthCheck: |
    local status = obj.status or {}
    for _, condition in ipairs((status.v1beta2 or status).conditions or {}) do
      if condition.type == "RemediationAllowed" and condition.status == "True" then
        return {status = "Healthy"}
      elseif condition.type == "RemediationAllowed" and condition.status == "False" then
        return {status = "Degraded", message = condition.message}
      end
    end
    return {status = "Progressing", message = "Cluster API has yet to check the Machines"}
