# Prometheus alert rules for Snowshed. docs/metrics.md says what to do about each.
groups:
  - name: snowshed
    rules:
      - alert: SnowshedRequestsUnanswered
        expr: |
          sum by (job, route) (rate(snowshed_requests_total{outcome=~"busy|failed", reason!="switched-off", shadow="false"}[5m]))
            / sum by (job, route) (rate(snowshed_requests_total{outcome!~"limited|rejected|gone", shadow="false"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.route }} get an error or a busy answer."

      # A breaker that keeps probing and opening again counts as open throughout.
      - alert: SnowshedBreakerOpen
        expr: min by (job, backend) (snowshed_breaker_state{state="closed"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.backend }} is not closed."

      # The backend's breaker stays closed, and a route with stale copies or a fallback shows no errors.
      - alert: SnowshedRouteResting
        expr: max by (job, backend, route) (snowshed_route_resting{shadow="false"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} keeps failing while {{ $labels.backend }} answers other routes."

      # While copies answer every request, this may be the only sign that the database is down.
      - alert: SnowshedIdentityLookupsFailing
        expr: |
          sum by (job) (rate(snowshed_identities_total{result=~"stale|failed"}[5m]))
            / sum by (job) (rate(snowshed_identities_total{result=~"asked|stale|failed"}[5m])) > 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of identity lookups get no answer."

      - alert: SnowshedCallersHeldBack
        expr: max by (job, backend) (avg_over_time(snowshed_backend_callers_held_back{shadow="false"}[5m])) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "A caller keeps asking for more than its share of {{ $labels.backend }}."

      - alert: SnowshedQueueFilling
        expr: avg_over_time(snowshed_backend_waiting[2m]) / snowshed_backend_queue_size > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.backend }} on {{ $labels.instance }} is over half full."

      - alert: SnowshedRedisDown
        expr: snowshed_redis_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is carrying on without Redis."

      - alert: SnowshedBroadcastsLost
        expr: snowshed_redis_hearing == 0 and snowshed_redis_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches Redis but does not hear the fleet."

      - alert: SnowshedInvalidationsOwed
        expr: snowshed_invalidations_owed > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has invalidations that the fleet has not heard of."

      - alert: SnowshedFilterIncomplete
        expr: snowshed_filter_complete == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The filter {{ $labels.filter }} on {{ $labels.instance }} lets everything through."

      - alert: SnowshedControlLeftOn
        expr: max by (job, kind) (snowshed_controls) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A {{ $labels.kind }} control has been in force for an hour."

      # Every instance reports the whole fleet's backlog, so these take the maximum, not the sum.
      - alert: SnowshedWritesWaiting
        expr: max by (job, journal) (snowshed_journal_oldest_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A write of {{ $labels.journal }} has waited for {{ $value | humanizeDuration }}."

      - alert: SnowshedJournalFilling
        expr: max by (job, journal) ((snowshed_journal_waiting + snowshed_journal_set_aside) / snowshed_journal_max) > 0.7
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The journal of {{ $labels.journal }} is {{ $value | humanizePercentage }} full."

      - alert: SnowshedWritesRefused
        expr: sum by (job, journal) (rate(snowshed_journal_writes_total{result="refused"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Writes cannot be stored in the journal of {{ $labels.journal }}."

      - alert: SnowshedWritesSetAside
        expr: max by (job, journal) (snowshed_journal_set_aside) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} accepted writes of {{ $labels.journal }} were set aside."

      - alert: SnowshedJournalAtRisk
        expr: max by (job, journal) (snowshed_journal_warnings) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The journal of {{ $labels.journal }} takes no writes, since Redis could lose them."

      # Each instance counts the whole loss that it saw.
      - alert: SnowshedWritesLost
        expr: max by (job, journal) (snowshed_journal_lost_total - snowshed_journal_lost_total offset 15m or snowshed_journal_lost_total) > 0
        labels: {severity: critical}
        annotations:
          summary: "Redis has lost {{ $value }} accepted writes of {{ $labels.journal }}."

      # The instance runs on, but a restart would fail on that file or change its behaviour.
      - alert: SnowshedReloadFailed
        expr: snowshed_reload_failed == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its new config, and keeps an older one."
