# Is what goes in usable, and what comes out plausible?
#
# Alerts are compared with the transactions scored, never with the time gone by. The two are counted
# together when a window closes, so neither an idle stream nor a long window looks like silence.
groups:
  - name: eddywatch.detection
    interval: 1m
    rules:
      - alert: EddywatchRejectsRising
        expr: |
          (sum by (namespace, job) (increase(eddywatch_rejects_total[1h])) >= 10)
          / sum by (namespace, job) (increase(eddywatch_read_records_total[1h])) > 0.01
          and sum by (namespace, job) (increase(eddywatch_rejects_total[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's records were rejected."
          runbook: docs/runbook.md#eddywatchrejectsrising

      - record: job:eddywatch_scored:increase3h
        expr: sum by (namespace, job) (increase(eddywatch_records_total{outcome="scored"}[3h]))
      - record: job:eddywatch_scored:increase3d
        expr: sum by (namespace, job) (increase(eddywatch_records_total{outcome="scored"}[3d]))
      - record: job:eddywatch_scored:increase7d
        expr: sum by (namespace, job) (increase(eddywatch_records_total{outcome="scored"}[7d]))
      - record: job:eddywatch_alerts_per_scored:ratio7d
        expr: |
          sum by (namespace, job) (increase(eddywatch_alerts_total[7d]))
          / job:eddywatch_scored:increase7d
      - record: job:eddywatch_alert_budget:increase3d
        expr: |
          max by (namespace, job) (eddywatch_alert_budget{per="transaction"})
          * job:eddywatch_scored:increase3d
          + max by (namespace, job) (eddywatch_alert_budget{per="window"})
          * sum by (namespace, job) (increase(eddywatch_windows_total[3d]))

      # Three hours suit only windows that are shorter. Chance alone spends about a fortieth of the
      # budget, which catches a deployment that has never alerted.
      - alert: EddywatchNoAlerts
        expr: |
          (
            job:eddywatch_alerts_per_scored:ratio7d * job:eddywatch_scored:increase3h >= 50
            and max by (namespace, job) (eddywatch_window_seconds) <= 3600
            and sum by (namespace, job) (increase(eddywatch_alerts_total[3h])) == 0
          ) or (
            (
              job:eddywatch_alerts_per_scored:ratio7d * job:eddywatch_scored:increase3d >= 10
              or job:eddywatch_alert_budget:increase3d / 40 >= 10
            )
            and sum by (namespace, job) (increase(eddywatch_alerts_total[3d])) == 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Transactions are being scored, but none alerts.
          runbook: docs/runbook.md#eddywatchnoalerts

      # The budget would hide a flood, so what it withholds counts too. The 1 keeps a deployment
      # with no past quiet.
      - alert: EddywatchAlertFlood
        expr: |
          sum by (namespace, job) (
            increase(eddywatch_alerts_total[1h]) + increase(eddywatch_withheld_alerts_total[1h])
          ) >= 100
          > 5 * sum by (namespace, job) (increase(eddywatch_records_total{outcome="scored"}[1h]))
          * (1 + sum by (namespace, job) (
            increase(eddywatch_alerts_total[7d] offset 1h)
            + increase(eddywatch_withheld_alerts_total[7d] offset 1h)
          ))
          / sum by (namespace, job) (
            increase(eddywatch_records_total{outcome="scored"}[7d] offset 1h)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over five times the usual share of transactions alerted or was withheld.
          runbook: docs/runbook.md#eddywatchalertflood

      # Scores also drift as the graph ages under steady traffic, which these features do not.
      - alert: EddywatchScoreDrift
        expr: |
          max by (namespace, job, detector) (eddywatch_score_drift) > 0.25
          and on (namespace, job) max by (namespace, job) (eddywatch_feature_drift) > 0.1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The traffic and the scores of {{ $labels.detector }} have shifted since training.
          runbook: docs/runbook.md#eddywatchscoredrift

      # Three days outlast a weekend, and the whole span fits Prometheus's default retention.
      - alert: EddywatchLabelsStopped
        expr: |
          sum by (namespace, job) (increase(eddywatch_labels_total{outcome="accepted"}[3d])) == 0
          and sum by (namespace, job) (
            increase(eddywatch_labels_total{outcome="accepted"}[11d] offset 3d)
          ) >= 10
          and job:eddywatch_scored:increase3d > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Labels used to arrive, but none has been accepted for three days.
          runbook: docs/runbook.md#eddywatchlabelsstopped

      - alert: EddywatchModelRefused
        expr: max by (namespace, job) (eddywatch_model_refused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A new model cannot be used, and the one from before goes on.
          runbook: docs/runbook.md#eddywatchmodelrefused

      - alert: EddywatchRefitFailed
        expr: |
          sum by (namespace, job) (increase(eddywatch_refits_total{outcome="failed"}[1d])) > 0
          unless sum by (namespace, job) (increase(eddywatch_refits_total{outcome="trained"}[1d])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A refit failed in the last day, and none succeeded.
          runbook: docs/runbook.md#eddywatchrefitfailed

      - alert: EddywatchAllowListBroken
        expr: max by (namespace, job) (eddywatch_allow_list_broken) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The allow-list cannot be used, and a restart would now fail.
          runbook: docs/runbook.md#eddywatchallowlistbroken

      - alert: EddywatchRulesBroken
        expr: max by (namespace, job) (eddywatch_rules_broken) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rules file cannot be used, so its edits are not in force.
          runbook: docs/runbook.md#eddywatchrulesbroken

      - alert: EddywatchRatesBroken
        expr: max by (namespace, job) (eddywatch_rates_broken) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rates file cannot be used, and a restart would now fail.
          runbook: docs/runbook.md#eddywatchratesbroken

      - alert: EddywatchWithheldTopicBroken
        expr: max by (namespace, job) (eddywatch_withheld_topic_broken) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The withheld topic cannot be used, so what is held back is only counted.
          runbook: docs/runbook.md#eddywatchwithheldtopicbroken

      # It does not wait, since a single payment to a watched account may be among them.
      - alert: EddywatchRuleFlood
        expr: sum by (namespace, job, rule) (increase(eddywatch_rule_withheld_alerts_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} has reached its limit, and alerts were withheld.
          runbook: docs/runbook.md#eddywatchruleflood

      - alert: EddywatchRateMissing
        expr: sum by (namespace, job, currency) (increase(eddywatch_unrated_records_total[1h])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Transactions come in {{ $labels.currency }}, which has no rate.
          runbook: docs/runbook.md#eddywatchratemissing

      - alert: EddywatchLabelsUnmatched
        expr: |
          sum by (namespace, job) (increase(eddywatch_unmatched_labels_total[1d])) >= 10
          > 0.1 * sum by (namespace, job) (increase(eddywatch_labels_total{outcome="accepted"}[1d]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Many labels name an id that no payment has, or that several have.
          runbook: docs/runbook.md#eddywatchlabelsunmatched
