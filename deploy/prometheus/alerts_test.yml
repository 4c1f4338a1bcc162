# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: An agent that starts late is no alert
    interval: 1m
    input_series:
      - series: 'caddy_a2a_ready{agent="late"}'
        values: 0 1x10
      - series: 'caddy_a2a_ready{agent="down"}'
        values: 0x10
    alert_rule_test:
      - eval_time: 1m
        alertname: A2ANoCard
        exp_alerts: []
      - eval_time: 3m
        alertname: A2ANoCard
        exp_alerts:
          - exp_labels: {agent: down, severity: critical}
            exp_annotations:
              summary: "down has no card, so every call gets 503. `caddy a2a status` says why."

  - name: A changed card is an alert for an hour, also right after a start
    interval: 1m
    input_series:
      - series: 'caddy_a2a_card_changes_total{agent="steady",outcome="accepted"}'
        values: 0x90
      - series: 'caddy_a2a_card_changes_total{agent="started",outcome="refused"}'
        values: 1x90
      - series: 'caddy_a2a_card_changes_total{agent="later",outcome="accepted"}'
        values: 0x70 1x20
    alert_rule_test:
      - eval_time: 5m
        alertname: A2ACardChanged
        exp_alerts:
          - exp_labels: {agent: started, outcome: refused, severity: warning}
            exp_annotations:
              summary: "The card of started has changed, and the change was refused. The log has its fields under `card changed`."
      - eval_time: 80m
        alertname: A2ACardChanged
        exp_alerts:
          - exp_labels: {agent: later, outcome: accepted, severity: warning}
            exp_annotations:
              summary: "The card of later has changed, and the change was accepted. The log has its fields under `card changed`."

  - name: A card that is fetched hourly is not stale
    interval: 1m
    input_series:
      - series: 'caddy_a2a_card_age_seconds{agent="hourly"}'
        values: 0+60x30
      - series: 'caddy_a2a_card_refresh_errors_total{agent="hourly"}'
        values: 0x30
      - series: 'caddy_a2a_card_age_seconds{agent="broken"}'
        values: 0+60x30
      - series: 'caddy_a2a_card_refresh_errors_total{agent="broken"}'
        values: 0+4x30
    alert_rule_test:
      - eval_time: 10m
        alertname: A2AStaleCard
        exp_alerts: []
      - eval_time: 20m
        alertname: A2AStaleCard
        exp_alerts:
          - exp_labels: {agent: broken, severity: warning}
            exp_annotations:
              summary: "broken serves an old card, as the new one is unreadable or refused. `caddy a2a status` says why."

  - name: Store errors alert until they stop
    interval: 1m
    input_series:
      - series: 'caddy_a2a_store_errors_total{agent="billing"}'
        values: 0x5 3x20
    alert_rule_test:
      - eval_time: 5m
        alertname: A2AStoreErrors
        exp_alerts: []
      - eval_time: 7m
        alertname: A2AStoreErrors
        exp_alerts:
          - exp_labels: {agent: billing, severity: critical}
            exp_annotations:
              summary: "Calls to billing fail because the store does. Check Redis, or the disk."
      - eval_time: 15m
        alertname: A2AStoreErrors
        exp_alerts: []

  - name: Only a credential that keeps failing alerts
    interval: 1m
    input_series:
      - series: 'caddy_a2a_agent_auth_errors_total{agent="once"}'
        values: 0 1x20
      - series: 'caddy_a2a_agent_auth_refusals_total{agent="once"}'
        values: 0x21
      - series: 'caddy_a2a_agent_auth_errors_total{agent="missing"}'
        values: 0+1x20
      - series: 'caddy_a2a_agent_auth_refusals_total{agent="missing"}'
        values: 0x20
      - series: 'caddy_a2a_agent_auth_errors_total{agent="refused"}'
        values: 0x20
      - series: 'caddy_a2a_agent_auth_refusals_total{agent="refused"}'
        values: 0+1x20
    alert_rule_test:
      - eval_time: 5m
        alertname: A2AAgentCredentialFailing
        exp_alerts: []
      - eval_time: 7m
        alertname: A2AAgentCredentialFailing
        exp_alerts:
          - exp_labels: {agent: missing, severity: critical}
            exp_annotations:
              summary: "The gateway gets no credential for missing, or the agent refuses it. Search the log for agent_auth."
          - exp_labels: {agent: refused, severity: critical}
            exp_annotations:
              summary: "The gateway gets no credential for refused, or the agent refuses it. Search the log for agent_auth."

  - name: A key that expires on day 15 alerts after the first day
    interval: 1h
    input_series:
      - series: 'caddy_a2a_next_key_expiry_timestamp_seconds{agent="billing", scheme="partners"}'
        values: 1296000x48
    alert_rule_test:
      - eval_time: 23h
        alertname: A2AKeyAboutToExpire
        exp_alerts: []
      - eval_time: 25h
        alertname: A2AKeyAboutToExpire
        exp_alerts:
          - exp_labels: {agent: billing, scheme: partners, severity: warning}
            exp_annotations:
              summary: "An API key in partners of billing expires within two weeks. Rotate it."

  - name: report_only alerts after a week, also across a new pod
    interval: 1d
    input_series:
      - series: 'caddy_a2a_report_only{agent="forgotten", instance="old"}'
        values: 1x3
      - series: 'caddy_a2a_report_only{agent="forgotten", instance="new"}'
        values: _x4 1x4
      - series: 'caddy_a2a_report_only{agent="enforced"}'
        values: 1x3 0x4
    alert_rule_test:
      - eval_time: 6d
        alertname: A2AReportOnlyLeftOn
        exp_alerts: []
      - eval_time: 7d
        alertname: A2AReportOnlyLeftOn
        exp_alerts:
          - exp_labels: {agent: forgotten, severity: warning}
            exp_annotations:
              summary: "forgotten has had report_only for a week. A rule that only reports protects nothing."

  - name: Only an agent that stays away alerts
    interval: 1m
    input_series:
      - series: 'caddy_a2a_requests_total{agent="restarted", outcome="agent_unavailable"}'
        values: 0 9x20
      - series: 'caddy_a2a_requests_total{agent="restarted", outcome="ok"}'
        values: 0+9x20
      - series: 'caddy_a2a_requests_total{agent="down", outcome="agent_unavailable"}'
        values: 0+9x20
    alert_rule_test:
      - eval_time: 7m
        alertname: A2AAgentUnavailable
        exp_alerts:
          - exp_labels: {agent: down, severity: critical}
            exp_annotations:
              summary: "Calls keep failing because down does not respond."

  - name: One bad edit of a keys file alerts for an hour
    interval: 1m
    input_series:
      - series: 'caddy_a2a_key_set_errors_total{agent="billing"}'
        values: 0 1x70
      - series: 'caddy_a2a_signing_key_errors_total{agent="billing"}'
        values: 0x71
    alert_rule_test:
      - eval_time: 50m
        alertname: A2AKeysNotLoaded
        exp_alerts:
          - exp_labels: {agent: billing, severity: warning}
            exp_annotations:
              summary: "billing could not load a keys file, a provider's keys or its signing key. A bad file stops the next start."
      - eval_time: 70m
        alertname: A2AKeysNotLoaded
        exp_alerts: []

  - name: A caller is noticed before it reaches max_tasks
    interval: 1m
    input_series:
      - series: 'caddy_a2a_most_tasks{agent="billing"}'
        values: 0+100x10
      - series: 'caddy_a2a_max_tasks{agent="billing"}'
        values: 1000x10
    alert_rule_test:
      - eval_time: 7m
        alertname: A2ACallerNearMaxTasks
        exp_alerts: []
      - eval_time: 8m
        alertname: A2ACallerNearMaxTasks
        exp_alerts:
          - exp_labels: {agent: billing, severity: warning}
            exp_annotations:
              summary: "A caller of billing will soon be refused new tasks. Search the log for max_tasks to see who."

  - name: Failed tasks alert unless they are rare or single
    interval: 1m
    input_series:
      - series: 'caddy_a2a_finished_tasks_total{agent="broken",state="failed"}'
        values: 0+1x20
      - series: 'caddy_a2a_finished_tasks_total{agent="broken",state="completed"}'
        values: 0+2x20
      - series: 'caddy_a2a_finished_tasks_total{agent="busy",state="failed"}'
        values: 0+1x20
      - series: 'caddy_a2a_finished_tasks_total{agent="busy",state="completed"}'
        values: 0+100x20
      - series: 'caddy_a2a_finished_tasks_total{agent="quiet",state="failed"}'
        values: 0x10 1x9
    alert_rule_test:
      - eval_time: 16m
        alertname: A2ATasksFailing
        exp_alerts:
          - exp_labels: {agent: broken, severity: warning}
            exp_annotations:
              summary: "Many tasks of broken end as failed. Search the log for 'a task has failed'."

  - name: Notifications alert when they wait long or are lost, and not when they are superseded
    interval: 1m
    input_series:
      - series: 'caddy_a2a_notification_wait_seconds{agent="billing"}'
        values: 0+60x40
      - series: 'caddy_a2a_notifications_total{agent="billing",outcome="superseded"}'
        values: 0+5x40
      - series: 'caddy_a2a_notifications_total{agent="billing",outcome="expired"}'
        values: 0x32 1x7
    alert_rule_test:
      - eval_time: 30m
        alertname: A2ANotificationsWaiting
        exp_alerts: []
      - eval_time: 30m
        alertname: A2ANotificationsLost
        exp_alerts: []
      - eval_time: 31m
        alertname: A2ANotificationsWaiting
        exp_alerts:
          - exp_labels: {agent: billing, severity: warning}
            exp_annotations:
              summary: "A webhook of billing has been down for half an hour. Search the log for 'a notification was not delivered'."
      - eval_time: 35m
        alertname: A2ANotificationsLost
        exp_alerts:
          - exp_labels: {agent: billing, severity: warning}
            exp_annotations:
              summary: "Notifications of billing have been lost. Search the log for errors about notifications."

  - name: The audit record alerts at once, and a guard's service when it keeps failing
    interval: 1m
    input_series:
      - series: 'caddy_a2a_audit_errors_total'
        values: 0x10 4x10
      - series: 'caddy_a2a_audit_lost_total'
        values: 0x20
      - series: 'caddy_a2a_guard_failures_total{agent="billing",guard="vendor"}'
        values: 0+1x20
      - series: 'caddy_a2a_guard_failures_total{agent="billing",guard="once"}'
        values: 0x4 1x15
    alert_rule_test:
      - eval_time: 10m
        alertname: A2AAuditFailing
        exp_alerts: []
      - eval_time: 12m
        alertname: A2AAuditFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "An audit record cannot be written, so sends are refused. Search the log for 'audit record'."
      - eval_time: 12m
        alertname: A2AGuardServiceFailing
        exp_alerts:
          - exp_labels: {agent: billing, guard: vendor, severity: critical}
            exp_annotations:
              summary: "The service of the guard vendor of billing fails. Search the log for 'service of the guard'."
