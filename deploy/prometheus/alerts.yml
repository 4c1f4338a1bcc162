# Add this file to rule_files in Prometheus's config.
groups:
  - name: caddy-a2a
    rules:
      - alert: A2ANoCard
        expr: caddy_a2a_ready == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.agent }} has no card, so every call gets 503. `caddy a2a status` says why."

      # The errors tell a card that cannot be read from one with a long `refresh`.
      - alert: A2AStaleCard
        expr: caddy_a2a_card_age_seconds > 15 * 60 and increase(caddy_a2a_card_refresh_errors_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.agent }} serves an old card, as the new one is unreadable or refused. `caddy a2a status` says why."

      # The second half catches a change that the gateway has found at its start, before the first scrape.
      - alert: A2ACardChanged
        expr: increase(caddy_a2a_card_changes_total[1h]) > 0 or (caddy_a2a_card_changes_total > 0 unless caddy_a2a_card_changes_total offset 1h)
        labels:
          severity: warning
        annotations:
          summary: "The card of {{ $labels.agent }} has changed, and the change was {{ $labels.outcome }}. The log has its fields under `card changed`."

      - alert: A2AAgentUnavailable
        expr: sum by (job, namespace, agent) (increase(caddy_a2a_requests_total{outcome="agent_unavailable"}[5m])) > 0
        for: 6m
        labels:
          severity: critical
        annotations:
          summary: "Calls keep failing because {{ $labels.agent }} does not respond."

      # A bad line in a keys file counts only once, so the window is long.
      - alert: A2AKeysNotLoaded
        expr: increase(caddy_a2a_key_set_errors_total[1h]) + increase(caddy_a2a_signing_key_errors_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.agent }} could not load a keys file, a provider's keys or its signing key. A bad file stops the next start."

      - alert: A2AStoreErrors
        expr: increase(caddy_a2a_store_errors_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Calls to {{ $labels.agent }} fail because the store does. Check Redis, or the disk."

      - alert: A2ACallerNearMaxTasks
        expr: max by (job, namespace, agent) (caddy_a2a_most_tasks / caddy_a2a_max_tasks) >= 0.8
        labels:
          severity: warning
        annotations:
          summary: "A caller of {{ $labels.agent }} will soon be refused new tasks. Search the log for max_tasks to see who."

      # Most agents fail a task now and then.
      - alert: A2ATasksFailing
        expr: >-
          sum by (job, namespace, agent) (increase(caddy_a2a_finished_tasks_total{state="failed"}[15m])) >= 3
          > 0.1 * sum by (job, namespace, agent) (increase(caddy_a2a_finished_tasks_total[15m]))
        labels:
          severity: warning
        annotations:
          summary: "Many tasks of {{ $labels.agent }} end as failed. Search the log for 'a task has failed'."

      - alert: A2ANotificationsWaiting
        expr: max by (job, namespace, agent) (caddy_a2a_notification_wait_seconds) > 1800
        labels:
          severity: warning
        annotations:
          summary: "A webhook of {{ $labels.agent }} has been down for half an hour. Search the log for 'a notification was not delivered'."

      - alert: A2ANotificationsLost
        expr: >-
          sum by (job, namespace, agent) (increase(caddy_a2a_notifications_total{outcome=~"expired|rejected|overflowed"}[1h])) > 0
          or sum by (job, namespace, agent) (increase(caddy_a2a_relay_errors_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Notifications of {{ $labels.agent }} have been lost. Search the log for errors about notifications."

      - alert: A2AAuditFailing
        expr: increase(caddy_a2a_audit_errors_total[5m]) + increase(caddy_a2a_audit_lost_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "An audit record cannot be written, so sends are refused. Search the log for 'audit record'."

      # A single failure leaves the window before either of these alerts fires.
      - alert: A2AGuardServiceFailing
        expr: increase(caddy_a2a_guard_failures_total[5m]) > 0
        for: 6m
        labels:
          severity: critical
        annotations:
          summary: "The service of the guard {{ $labels.guard }} of {{ $labels.agent }} fails. Search the log for 'service of the guard'."

      - alert: A2AAgentCredentialFailing
        expr: increase(caddy_a2a_agent_auth_errors_total[5m]) + increase(caddy_a2a_agent_auth_refusals_total[5m]) > 0
        for: 6m
        labels:
          severity: critical
        annotations:
          summary: "The gateway gets no credential for {{ $labels.agent }}, or the agent refuses it. Search the log for agent_auth."

      - alert: A2AKeyAboutToExpire
        expr: min by (job, namespace, agent, scheme) (caddy_a2a_next_key_expiry_timestamp_seconds) - time() < 14 * 86400
        labels:
          severity: warning
        annotations:
          summary: "An API key in {{ $labels.scheme }} of {{ $labels.agent }} expires within two weeks. Rotate it."

      # `for: 7d` would start anew whenever the gateway restarts.
      - alert: A2AReportOnlyLeftOn
        expr: max by (job, namespace, agent) (caddy_a2a_report_only) == 1 and max by (job, namespace, agent) (caddy_a2a_report_only offset 7d) == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.agent }} has had report_only for a week. A rule that only reports protects nothing."
