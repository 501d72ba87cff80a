# Is it running, and keeping up?
#
# A deployment is one `namespace` (which may be absent) and `job`. Every rule aggregates to those
# two, so it holds for one process or a group, and when a restart changes `instance`.
groups:
  - name: eddywatch.service
    rules:
      # A pod that cannot be scheduled has no target, and one that never started has only `up`.
      - record: job:eddywatch_expected:group
        expr: |
          group by (namespace, job) (present_over_time(eddywatch_worker_info[1d]))
          or group by (namespace, job) (up{job=~"(.*/)?eddywatch"})

      - alert: EddywatchDown
        expr: job:eddywatch_expected:group unless on (namespace, job) eddywatch_worker_info
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No eddywatch process answers, so nothing is being scored.
          runbook: docs/runbook.md#eddywatchdown

      # The range bridges the gaps of a crash loop, in which EddywatchDown keeps starting over.
      - alert: EddywatchNotReady
        expr: |
          group by (namespace, job) (present_over_time(eddywatch_ready[10m]))
          unless min by (namespace, job) (eddywatch_ready) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: eddywatch starts, but has not been reading for 15 minutes.
          runbook: docs/runbook.md#eddywatchnotready

      # The range outlasts the restart by a liveness probe, and the --stall-timeout after it.
      - alert: EddywatchStalled
        expr: min by (namespace, job) (min_over_time(eddywatch_healthy[15m])) == 0
        labels: {severity: critical}
        annotations:
          summary: eddywatch had work to do, and made no progress for --stall-timeout.
          runbook: docs/runbook.md#eddywatchstalled

      - alert: EddywatchRestarting
        expr: |
          max by (namespace, job) (
            changes(process_start_time_seconds[1h])
            and on (namespace, job, instance) present_over_time(eddywatch_worker_info[1h])
          ) >= 4
        labels: {severity: warning}
        annotations:
          summary: eddywatch has restarted {{ $value }} times in an hour.
          runbook: docs/runbook.md#eddywatchrestarting

      # `workers` is a label, so the count is made into one to compare them.
      - alert: EddywatchWorkerMissing
        expr: |
          count by (namespace, job, workers) (eddywatch_worker_info)
          unless count_values by (namespace, job) (
            "workers", count by (namespace, job) (eddywatch_worker_info)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus sees {{ $value }} of {{ $labels.workers }} workers.
          runbook: docs/runbook.md#eddywatchworkermissing

      - record: job:eddywatch_backlog:seconds
        expr: |
          (sum by (namespace, job) (eddywatch_lag_records) > 0)
          / sum by (namespace, job) (rate(eddywatch_read_records_total[10m]))

      - alert: EddywatchLagging
        expr: job:eddywatch_backlog:seconds > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over five minutes' worth of transactions wait to be read.
          runbook: docs/runbook.md#eddywatchlagging

      # A long backlog has the rule above. A short one, as after a restart, is over within the wait.
      - alert: EddywatchArrivalsSlow
        expr: |
          histogram_quantile(
            0.99,
            sum by (namespace, job, le) (rate(eddywatch_arrival_latency_seconds_bucket[5m]))
          ) > 1
          unless job:eddywatch_backlog:seconds > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One transaction in a hundred waits {{ $value | humanizeDuration }} for its score.
          runbook: docs/runbook.md#eddywatcharrivalsslow

      - alert: EddywatchWindowPassBehind
        expr: |
          max by (namespace, job) (eddywatch_pending_windows) > 2
          unless max by (namespace, job) (eddywatch_backlog) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} windows have ended, and still wait to be scored."
          runbook: docs/runbook.md#eddywatchwindowpassbehind

      - alert: EddywatchWindowsLate
        expr: |
          max by (namespace, job) (eddywatch_watermark_delay_seconds - eddywatch_grace_seconds)
          > 900 + max by (namespace, job) (eddywatch_window_seconds) / 10
          unless job:eddywatch_backlog:seconds > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Windows close {{ $value | humanizeDuration }} late, with little to read.
          runbook: docs/runbook.md#eddywatchwindowslate

      # A record that is read as its window begins waits for the window and the grace.
      - alert: EddywatchRecordsWaiting
        expr: |
          max by (namespace, job) (eddywatch_longest_wait_seconds)
          > 900 + max by (namespace, job) (eddywatch_window_seconds + eddywatch_grace_seconds)
          unless job:eddywatch_backlog:seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Records were read {{ $value | humanizeDuration }} ago, and their window is open.
          runbook: docs/runbook.md#eddywatchrecordswaiting

      - alert: EddywatchRecordsLate
        expr: |
          (sum by (namespace, job) (increase(eddywatch_late_records_total[1h])) >= 10)
          / sum by (namespace, job) (increase(eddywatch_records_total{outcome="scored"}[1h])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's records missed their window."
          runbook: docs/runbook.md#eddywatchrecordslate

      # An idle service has nothing new to save, and a new process has not saved yet.
      - alert: EddywatchCheckpointOld
        expr: |
          time() - min by (namespace, job) (
            eddywatch_checkpoint_timestamp_seconds > 0
            or process_start_time_seconds and eddywatch_checkpoint_timestamp_seconds
          )
          > 900 + 2 * max by (namespace, job) (eddywatch_checkpoint_interval_seconds)
          and sum by (namespace, job) (increase(eddywatch_read_records_total[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Records are being read, but checkpoints are overdue.
          runbook: docs/runbook.md#eddywatchcheckpointold

      - alert: EddywatchMemoryShort
        expr: max by (namespace, job, memory) (eddywatch_memory_shortfall_seconds) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.memory }} are forgotten {{ $value | humanizeDuration }} too soon."
          runbook: docs/runbook.md#eddywatchmemoryshort
