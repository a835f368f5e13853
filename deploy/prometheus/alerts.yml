# Each alert has an entry under its name in docs/runbook.md.
# A follower may be behind, so what is read off the state is taken from the leader.
groups:
  - name: slotwise
    rules:
      - alert: SlotwiseNoLeader
        expr: max by (job) (up{job=~"slotwise.*"}) unless max by (job) (slotwise_leader) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No replica leads, so no job starts. Running jobs go on."
      - alert: SlotwiseReplicaDown
        expr: up{job=~"slotwise.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: SlotwiseReplicaCutOff
        expr: max by (job) (slotwise_replicas_unreachable) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The leader cannot reach {{ $value }} of the replicas."
      - alert: SlotwiseLeaderUnstable
        expr: sum by (job) (increase(slotwise_reigns_total[30m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "The leader has changed more than five times in half an hour."
      - alert: SlotwiseBug
        expr: sum by (job) (increase(slotwise_actor_restarts_total[30m])) > 0 or sum by (job) (increase(slotwise_commands_failed_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "An actor or a command has run into a bug. Jobs go on."
      - alert: SlotwiseDiskLow
        expr: slotwise_disk_free_bytes < 2 ^ 30
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has less than 1 GiB free."
      - alert: SlotwiseDiskSlow
        expr: histogram_quantile(0.99, rate(slotwise_log_write_seconds_bucket[10m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Writes to the log of {{ $labels.instance }} take over 250 ms."
      - alert: SlotwiseClockSkew
        expr: abs(slotwise_clock_skew_seconds) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value }} s off."
      - alert: SlotwiseNodesSilent
        expr: max by (job) (slotwise_nodes_silent and on (job, instance) slotwise_leader == 1) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} of the nodes are silent or lost."
      - alert: SlotwiseAgentsMissReplica
        expr: slotwise_nodes_linked < slotwise_nodes_up
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Some agents are not connected to {{ $labels.instance }}."
      - alert: SlotwiseFenceFailing
        expr: max by (job) (slotwise_nodes_unfenced and on (job, instance) slotwise_leader == 1) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} of the nodes cannot be fenced, so their jobs are not requeued."
      - alert: SlotwiseMassFault
        expr: max by (job) (slotwise_nodes_held_back and on (job, instance) slotwise_leader == 1) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "So many nodes have faults that automatic draining has stopped."
      - alert: SlotwiseGpusQuarantined
        expr: max by (job) (slotwise_gpus_quarantined and on (job, instance) slotwise_leader == 1) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} of the GPUs are in quarantine."
      - alert: SlotwiseServiceShort
        expr: max by (job) (slotwise_services_short and on (job, instance) slotwise_leader == 1) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} of the services have fewer ready replicas than their demand or their minimum."
      - alert: SlotwiseClusterPaused
        expr: max by (job) (slotwise_clusters_paused and on (job, instance) slotwise_leader == 1) > 0
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "A cluster has been paused for four hours."
      - alert: SlotwiseRestoredJobsHeld
        expr: max by (job) (slotwise_jobs_held_by_restore and on (job, instance) slotwise_leader == 1) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} of the restored jobs wait for an operator."
      - alert: SlotwiseBackupStale
        expr: time() - max by (job) (slotwise_last_backup_timestamp_seconds) > 2 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "No backup has been taken for two days."
