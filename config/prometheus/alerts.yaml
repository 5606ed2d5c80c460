# A Prometheus rule file. Under the Prometheus Operator, `groups` goes in the spec of a PrometheusRule.
# kube-prometheus-stack picks that up only if it has the label release: NAME, with the name of the stack's Helm release.
groups:
- name: interlock
  rules:
  - alert: InterlockHasNoLeader
    # Only a leader serves the fleet's gauges.
    expr: absent(interlock_clusters_unreachable)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No Interlock manager is leading.
      description: New Nodes stay tainted and deleting Machines stay held. Check the pods in interlock-system.
  - alert: InterlockGatesTimedOut
    expr: |-
      sum by (cluster_namespace, cluster_name) (interlock_cluster_machines_failing{reason="GatesTimedOut"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: {{ $value }} Machines have not passed their gates in time."
      description: "Run `kubectl interlock why cluster/{{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockNodesDegraded
    expr: |-
      sum by (cluster_namespace, cluster_name) (interlock_cluster_machines_failing{reason="Degraded"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: {{ $value }} Nodes fail a gate that they once passed."
      description: "Run `kubectl interlock why cluster/{{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockRolloutHalted
    # It has no delay: the check has failed three times already, and an application may be down.
    expr: |-
      sum by (cluster_namespace, cluster_name) (interlock_cluster_rollouts_stalled{reason="RolloutHalted"}) > 0
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: a canary has halted {{ $value }} rollouts."
      description: "New Nodes break applications: roll back or ship a fix. Run `kubectl interlock why cluster/{{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockRolloutStalled
    expr: |-
      sum by (cluster_namespace, cluster_name, reason) (interlock_cluster_rollouts_stalled{reason!="RolloutHalted"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: {{ $value }} rollouts are stuck in {{ $labels.reason }}."
      description: "Their wave cannot come, or a check cannot be read. Run `kubectl interlock why cluster/{{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockPauseForgotten
    # The range bridges a change of leader, which would otherwise start the day again.
    expr: |-
      max by (cluster_namespace, cluster_name) (max_over_time(interlock_cluster_paused[10m])) > 0
    for: 24h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: its drains have been paused for a day."
      description: "No Node is replaced there. Run `kubectl interlock status {{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}` for the reason."
  - alert: InterlockHoldNeedsAction
    expr: |-
      sum by (cluster_namespace, cluster_name, reason) (interlock_cluster_machines_held{reason=~"NodeNameTaken|HookFailed|HookNotFound|DrainTimedOut|StateDamaged|StateTooNew"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: {{ $value }} Machines are held by {{ $labels.reason }}."
      description: "Run `kubectl interlock why cluster/{{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockHeldTooLong
    # Exclusions, windows and maintenance last long on purpose, and a drain slot waits for another Machine's hold.
    expr: |-
      max by (cluster_namespace, cluster_name, reason) (interlock_cluster_longest_hold_seconds{reason=~"WaitingForOtherHooks|NodeMissing|NodesSilent|WaitingForReplacement|NoRoom|HookRunning|WaitingForApproval|Surging|LeavingLoadBalancers|Draining|DrainBlocked|WaitingForExternalDrain|WaitingForVolumes|WaitingForWorkloads|Retrying"}) > 3600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: a Machine has been held by {{ $labels.reason }} for {{ $value | humanizeDuration }}."
      description: "Run `kubectl interlock why cluster/{{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockClusterUnreachable
    expr: |-
      max by (cluster_namespace, cluster_name) (interlock_cluster_unreachable) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: Interlock cannot reach its API server."
      description: "Its Machines are held until it can. Run `kubectl interlock why cluster/{{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockPodsGivenUp
    expr: |-
      sum by (cluster_namespace, cluster_name, outcome) (interlock_cluster_drains_given_up) > 0
    labels: {severity: info}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: a drain ended as {{ $labels.outcome }}."
      description: "Pods were stopped despite their budgets. Run `kubectl interlock history {{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}`."
  - alert: InterlockNodesOverdue
    expr: |-
      max by (cluster_namespace, cluster_name) (interlock_cluster_longest_expiry_seconds) > 86400
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: a Node is more than a day past its maximum age."
      description: "Run `kubectl interlock status {{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}` to see what it waits for."
  - alert: InterlockMaintenanceOverdue
    expr: |-
      sum by (cluster_namespace, cluster_name) (interlock_cluster_maintenances_overdue) > 0
    for: 15m
    labels: {severity: info}
    annotations:
      summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}: {{ $value }} maintenances have outlasted their expected duration."
      description: "Run `kubectl get machinemaintenances -n {{ $labels.cluster_namespace }}`."
