rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- name: a failover is quiet, and losing both replicas is not
  interval: 1m
  input_series:
  - {series: 'interlock_clusters_unreachable{pod="a"}', values: 0x9 stale}
  - {series: 'interlock_clusters_unreachable{pod="b"}', values: _x12 0x9 stale}
  alert_rule_test:
  - {eval_time: 11m, alertname: InterlockHasNoLeader, exp_alerts: []}
  - {eval_time: 16m, alertname: InterlockHasNoLeader, exp_alerts: []}
  - eval_time: 30m
    alertname: InterlockHasNoLeader
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No Interlock manager is leading.
        description: New Nodes stay tainted and deleting Machines stay held. Check the pods in interlock-system.
- name: gates that time out are reported for their own Cluster
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_machines_failing{cluster_namespace="fleet",cluster_name="prod",reason="GatesTimedOut"}', values: _x15 3x15}
  - {series: 'interlock_cluster_machines_failing{cluster_namespace="fleet",cluster_name="dev",reason="GatesTimedOut"}', values: _x19 2x10}
  alert_rule_test:
  - {eval_time: 18m, alertname: InterlockGatesTimedOut, exp_alerts: []}
  - eval_time: 21m
    alertname: InterlockGatesTimedOut
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: 3 Machines have not passed their gates in time."
        description: "Run `kubectl interlock why cluster/prod -n fleet`."
- name: a short degradation is quiet
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_machines_failing{cluster_namespace="fleet",cluster_name="prod",reason="Degraded"}', values: 1x9 0 2x20}
  alert_rule_test:
  - {eval_time: 20m, alertname: InterlockNodesDegraded, exp_alerts: []}
  - eval_time: 27m
    alertname: InterlockNodesDegraded
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: 2 Nodes fail a gate that they once passed."
        description: "Run `kubectl interlock why cluster/prod -n fleet`."
- name: a failed hook needs action, and a running one does not
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_machines_held{cluster_namespace="fleet",cluster_name="prod",reason="HookRunning"}', values: 4x20}
  - {series: 'interlock_cluster_machines_held{cluster_namespace="fleet",cluster_name="prod",reason="HookFailed"}', values: 0x9 2x10}
  alert_rule_test:
  - {eval_time: 9m, alertname: InterlockHoldNeedsAction, exp_alerts: []}
  - eval_time: 16m
    alertname: InterlockHoldNeedsAction
    exp_alerts:
    - exp_labels: {severity: warning, reason: HookFailed, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: 2 Machines are held by HookFailed."
        description: "Run `kubectl interlock why cluster/prod -n fleet`."
- name: a blocked drain is too long after an hour, and an exclusion or a window never is
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_longest_hold_seconds{cluster_namespace="fleet",cluster_name="prod",reason="DrainBlocked"}', values: 0+60x80}
  - {series: 'interlock_cluster_longest_hold_seconds{cluster_namespace="fleet",cluster_name="prod",reason="Excluded"}', values: 86400+60x80}
  - {series: 'interlock_cluster_longest_hold_seconds{cluster_namespace="fleet",cluster_name="prod",reason="WaitingForWindow"}', values: 86400+60x80}
  alert_rule_test:
  - {eval_time: 60m, alertname: InterlockHeldTooLong, exp_alerts: []}
  - eval_time: 70m
    alertname: InterlockHeldTooLong
    exp_alerts:
    - exp_labels: {severity: warning, reason: DrainBlocked, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: a Machine has been held by DrainBlocked for 1h 10m 0s."
        description: "Run `kubectl interlock why cluster/prod -n fleet`."
- name: an API server's restart is quiet
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_unreachable{cluster_namespace="fleet",cluster_name="prod"}', values: 1x3 stale 1x20}
  alert_rule_test:
  - {eval_time: 12m, alertname: InterlockClusterUnreachable, exp_alerts: []}
  - eval_time: 16m
    alertname: InterlockClusterUnreachable
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: Interlock cannot reach its API server."
        description: "Its Machines are held until it can. Run `kubectl interlock why cluster/prod -n fleet`."
- name: the first abandoned drain is seen, and then forgotten
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_drains_given_up{cluster_namespace="fleet",cluster_name="prod",outcome="DrainAbandoned"}', values: _x10 1x30 stale}
  alert_rule_test:
  - {eval_time: 9m, alertname: InterlockPodsGivenUp, exp_alerts: []}
  - eval_time: 12m
    alertname: InterlockPodsGivenUp
    exp_alerts:
    - exp_labels: {severity: info, outcome: DrainAbandoned, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: a drain ended as DrainAbandoned."
        description: "Pods were stopped despite their budgets. Run `kubectl interlock history prod -n fleet`."
  - {eval_time: 45m, alertname: InterlockPodsGivenUp, exp_alerts: []}
- name: an overdue maintenance has a quarter of an hour's grace
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_maintenances_overdue{cluster_namespace="fleet",cluster_name="prod"}', values: 2x20}
  alert_rule_test:
  - {eval_time: 14m, alertname: InterlockMaintenanceOverdue, exp_alerts: []}
  - eval_time: 16m
    alertname: InterlockMaintenanceOverdue
    exp_alerts:
    - exp_labels: {severity: info, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: 2 maintenances have outlasted their expected duration."
        description: "Run `kubectl get machinemaintenances -n fleet`."
- name: a Node is overdue a day after it has expired
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_longest_expiry_seconds{cluster_namespace="fleet",cluster_name="prod"}', values: 86200+60x10}
  alert_rule_test:
  - {eval_time: 3m, alertname: InterlockNodesOverdue, exp_alerts: []}
  - eval_time: 5m
    alertname: InterlockNodesOverdue
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: a Node is more than a day past its maximum age."
        description: "Run `kubectl interlock status prod -n fleet` to see what it waits for."
- name: a halt pages at once and only once, and a wave that is on its way does not
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_rollouts_stalled{cluster_namespace="fleet",cluster_name="prod",reason="RolloutHalted"}', values: 0x2 1x20}
  - {series: 'interlock_cluster_machines_held{cluster_namespace="fleet",cluster_name="prod",reason="RolloutHalted"}', values: 0x2 1x20}
  - {series: 'interlock_cluster_rollouts_stalled{cluster_namespace="fleet",cluster_name="prod",reason="WaitingForWave"}', values: 0x12 3x9}
  alert_rule_test:
  - {eval_time: 2m, alertname: InterlockRolloutHalted, exp_alerts: []}
  - eval_time: 3m
    alertname: InterlockRolloutHalted
    exp_alerts:
    - exp_labels: {severity: critical, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: a canary has halted 1 rollouts."
        description: "New Nodes break applications: roll back or ship a fix. Run `kubectl interlock why cluster/prod -n fleet`."
  - {eval_time: 12m, alertname: InterlockHoldNeedsAction, exp_alerts: []}
  - {eval_time: 12m, alertname: InterlockRolloutStalled, exp_alerts: []}
  - eval_time: 19m
    alertname: InterlockRolloutStalled
    exp_alerts:
    - exp_labels: {severity: warning, reason: WaitingForWave, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: 3 rollouts are stuck in WaitingForWave."
        description: "Their wave cannot come, or a check cannot be read. Run `kubectl interlock why cluster/prod -n fleet`."
- name: a pause is reported after a day, across a change of leader
  interval: 1m
  input_series:
  - {series: 'interlock_cluster_paused{cluster_namespace="fleet",cluster_name="prod",pod="a"}', values: 1x700 stale}
  - {series: 'interlock_cluster_paused{cluster_namespace="fleet",cluster_name="prod",pod="b"}', values: _x704 1x800}
  - {series: 'interlock_cluster_paused{cluster_namespace="fleet",cluster_name="dev",pod="a"}', values: 1x600 stale}
  alert_rule_test:
  - {eval_time: 23h, alertname: InterlockPauseForgotten, exp_alerts: []}
  - eval_time: 24h1m
    alertname: InterlockPauseForgotten
    exp_alerts:
    - exp_labels: {severity: warning, cluster_namespace: fleet, cluster_name: prod}
      exp_annotations:
        summary: "fleet/prod: its drains have been paused for a day."
        description: "No Node is replaced there. Run `kubectl interlock status prod -n fleet` for the reason."
