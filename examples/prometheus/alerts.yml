# Every server and node reports on the whole cluster, so each rule takes the highest of what they say.
groups:
  - name: peerfold-jobs
    rules:
      - alert: PeerfoldSlotsUnplaced
        expr: max by (job_id, task) (peerfold_slots_wanted - peerfold_slots_placed) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_id }}/{{ $labels.task }} has no room for {{ $value }} of its slots"

      - alert: PeerfoldSlotsNotReady
        expr: max by (job_id, task) (peerfold_slots_placed - peerfold_slots_ready) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job_id }}/{{ $labels.task }} has workers that are not ready"

      - alert: PeerfoldCrashLoop
        expr: max by (job_id, task) (increase(peerfold_task_restarts_total[10m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_id }}/{{ $labels.task }} keeps crashing"

      - alert: PeerfoldRolloutHalted
        expr: max by (job_id) (peerfold_rollout_halted) == 1
        labels: { severity: critical }
        annotations:
          summary: "The rollout of {{ $labels.job_id }} has halted"

      - alert: PeerfoldRolloutReverted
        expr: max by (job_id) (peerfold_rollout_reverted) == 1
        labels: { severity: warning }
        annotations:
          summary: "The last update of {{ $labels.job_id }} was taken back"

      - alert: PeerfoldCheckpointOld
        expr: max by (job_id) (peerfold_checkpoint_age_seconds) > 600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_id }} has had no checkpoint for ten minutes"

      - alert: PeerfoldQueueWaiting
        expr: max by (queue) (peerfold_queue_jobs{state="waiting", queue!="root"}) > 0
        for: 2h
        labels: { severity: info }
        annotations:
          summary: "Jobs have been waiting in {{ $labels.queue }} for two hours"

  - name: peerfold-cluster
    rules:
      - alert: PeerfoldLogDown
        expr: max(peerfold_log_up) == 0 or absent(peerfold_log_up)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Nothing that is scraped can read the log"

      - alert: PeerfoldNodesSilent
        expr: max(peerfold_nodes_silent) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Nodes are silent and nobody has evicted them, so perhaps all are down"

      - alert: PeerfoldDigestMismatch
        expr: max(peerfold_digest_mismatches_total) > 0
        labels: { severity: critical }
        annotations:
          summary: "Nodes disagree on a decision"

      - alert: PeerfoldBug
        expr: max(increase(peerfold_bugs_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "An entry has met a bug in peerfold"
