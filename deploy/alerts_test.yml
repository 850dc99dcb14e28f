# promtool test rules deploy/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: errors page; limits, switches and shadow mode do not
    interval: 1m
    input_series:
      - {series: 'snowshed_requests_total{route="cart", outcome="served", shadow="false"}', values: 0+80x20}
      - {series: 'snowshed_requests_total{route="cart", outcome="busy", reason="queue", shadow="false"}', values: 0+20x20}
      - {series: 'snowshed_requests_total{route="cart", outcome="limited", shadow="false"}', values: 0+9000x20}
      - {series: 'snowshed_requests_total{route="search", outcome="busy", reason="switched-off", shadow="false"}', values: 0+100x20}
      - {series: 'snowshed_requests_total{route="trial", outcome="busy", reason="queue", shadow="true"}', values: 0+100x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: SnowshedRequestsUnanswered}
      - eval_time: 10m
        alertname: SnowshedRequestsUnanswered
        exp_alerts:
          - exp_labels: {severity: critical, route: cart}
            exp_annotations: {summary: 20% of requests to cart get an error or a busy answer.}

  - name: lookups that fail warn, however many tokens are refused
    interval: 1m
    input_series:
      - {series: 'snowshed_identities_total{result="asked"}', values: 0+10x20}
      - {series: 'snowshed_identities_total{result="stale"}', values: 0+30x20}
      - {series: 'snowshed_identities_total{result="refused"}', values: 0+9000x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: SnowshedIdentityLookupsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 75% of identity lookups get no answer.}

  - name: a backend in trouble on one instance
    interval: 1m
    input_series:
      - {series: 'snowshed_breaker_state{instance="a", backend="db", state="closed"}', values: 1 0x4 1x5}
      - {series: 'snowshed_breaker_state{instance="b", backend="db", state="closed"}', values: 1x10}
      - {series: 'snowshed_backend_waiting{instance="a", backend="db"}', values: 200x10}
      - {series: 'snowshed_backend_waiting{instance="b", backend="db"}', values: 20x10}
      - {series: 'snowshed_backend_queue_size{instance="a", backend="db"}', values: 256x10}
      - {series: 'snowshed_backend_queue_size{instance="b", backend="db"}', values: 256x10}
    alert_rule_test:
      - eval_time: 4m
        alertname: SnowshedBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, backend: db}
            exp_annotations: {summary: The breaker of db is not closed.}
      - {eval_time: 7m, alertname: SnowshedBreakerOpen}
      - eval_time: 7m
        alertname: SnowshedQueueFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, backend: db}
            exp_annotations: {summary: The queue of db on a is over half full.}

  - name: one instance has lost Redis, and another only its broadcasts
    interval: 1m
    input_series:
      - {series: 'snowshed_redis_up{instance="a"}', values: 0x10}
      - {series: 'snowshed_redis_hearing{instance="a"}', values: 0x10}
      - {series: 'snowshed_invalidations_owed{instance="a"}', values: 3x10}
      - {series: 'snowshed_redis_up{instance="b"}', values: 1x10}
      - {series: 'snowshed_redis_hearing{instance="b"}', values: 0x10}
      - {series: 'snowshed_invalidations_owed{instance="b"}', values: 0 1 0 1 0 1 0 1}
    alert_rule_test:
      - eval_time: 7m
        alertname: SnowshedRedisDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a is carrying on without Redis.}
      - eval_time: 7m
        alertname: SnowshedBroadcastsLost
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: b reaches Redis but does not hear the fleet.}
      - eval_time: 7m
        alertname: SnowshedInvalidationsOwed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a has invalidations that the fleet has not heard of.}

  - name: things left as they should not stay
    interval: 1m
    input_series:
      - {series: 'snowshed_filter_complete{instance="a", filter="products"}', values: 0x70}
      - {series: 'snowshed_controls{instance="a", kind="route-off"}', values: 1x70}
      - {series: 'snowshed_controls{instance="a", kind="limit"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 30m, alertname: SnowshedControlLeftOn}
      - eval_time: 30m
        alertname: SnowshedFilterIncomplete
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, filter: products}
            exp_annotations: {summary: The filter products on a lets everything through.}
      - eval_time: 65m
        alertname: SnowshedControlLeftOn
        exp_alerts:
          - exp_labels: {severity: info, kind: route-off}
            exp_annotations: {summary: A route-off control has been in force for an hour.}

  - name: a backlog that two instances report, beside a journal that is well
    interval: 1m
    input_series:
      - {series: 'snowshed_journal_waiting{instance="a", journal="carts"}', values: 0+50x20}
      - {series: 'snowshed_journal_waiting{instance="b", journal="carts"}', values: 0+50x20}
      - {series: 'snowshed_journal_set_aside{instance="a", journal="carts"}', values: 0x9 50x10}
      - {series: 'snowshed_journal_set_aside{instance="b", journal="carts"}', values: 0x9 50x10}
      - {series: 'snowshed_journal_max{instance="a", journal="carts"}', values: 1000x20}
      - {series: 'snowshed_journal_max{instance="b", journal="carts"}', values: 1000x20}
      - {series: 'snowshed_journal_oldest_seconds{instance="a", journal="carts"}', values: 0+60x20}
      - {series: 'snowshed_journal_warnings{instance="a", journal="carts"}', values: 1x20}
      - {series: 'snowshed_journal_oldest_seconds{instance="a", journal="views"}', values: 1x20}
      - {series: 'snowshed_journal_set_aside{instance="a", journal="views"}', values: 0x20}
      - {series: 'snowshed_journal_warnings{instance="a", journal="views"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: SnowshedWritesWaiting}
      - {eval_time: 9m, alertname: SnowshedWritesSetAside}
      - {eval_time: 12m, alertname: SnowshedJournalFilling}
      - eval_time: 15m
        alertname: SnowshedWritesWaiting
        exp_alerts:
          - exp_labels: {severity: warning, journal: carts}
            exp_annotations: {summary: A write of carts has waited for 15m 0s.}
      - eval_time: 15m
        alertname: SnowshedJournalFilling
        exp_alerts:
          - exp_labels: {severity: critical, journal: carts}
            exp_annotations: {summary: The journal of carts is 80% full.}
      - eval_time: 15m
        alertname: SnowshedWritesSetAside
        exp_alerts:
          - exp_labels: {severity: warning, journal: carts}
            exp_annotations: {summary: 50 accepted writes of carts were set aside.}
      - eval_time: 15m
        alertname: SnowshedJournalAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, journal: carts}
            exp_annotations: {summary: "The journal of carts takes no writes, since Redis could lose them."}

  - name: two instances see the same loss
    interval: 1m
    input_series:
      - {series: 'snowshed_journal_lost_total{instance="a", journal="carts"}', values: 0x19 60x30}
      - {series: 'snowshed_journal_lost_total{instance="b", journal="carts"}', values: 0x19 58x30}
    alert_rule_test:
      - {eval_time: 19m, alertname: SnowshedWritesLost}
      - eval_time: 21m
        alertname: SnowshedWritesLost
        exp_alerts:
          - exp_labels: {severity: critical, journal: carts}
            exp_annotations: {summary: Redis has lost 60 accepted writes of carts.}
      - {eval_time: 40m, alertname: SnowshedWritesLost}

  - name: a journal that keeps refusing writes, and one that did so once
    interval: 1m
    input_series:
      - {series: 'snowshed_journal_writes_total{instance="a", journal="carts", result="refused"}', values: 0+10x20}
      - {series: 'snowshed_journal_writes_total{instance="a", journal="views", result="refused"}', values: 0x5 9x15}
      - {series: 'snowshed_journal_writes_total{instance="a", journal="views", result="stored"}', values: 0+10x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: SnowshedWritesRefused}
      - eval_time: 11m
        alertname: SnowshedWritesRefused
        exp_alerts:
          - exp_labels: {severity: warning, journal: carts}
            exp_annotations: {summary: Writes cannot be stored in the journal of carts.}

  - name: one route fails and one caller is greedy; shadow mode and a short rush do not count
    interval: 1m
    input_series:
      - {series: 'snowshed_route_resting{instance="a", backend="db", route="report", shadow="false"}', values: 1x30}
      - {series: 'snowshed_route_resting{instance="a", backend="db", route="trial", shadow="true"}', values: 1x30}
      - {series: 'snowshed_backend_callers_held_back{instance="a", backend="db", shadow="false"}', values: 1x9 0 1x20}
      - {series: 'snowshed_backend_callers_held_back{instance="a", backend="db", shadow="true"}', values: 5x30}
      - {series: 'snowshed_backend_callers_held_back{instance="a", backend="pay", shadow="false"}', values: 1x3 0x27}
    alert_rule_test:
      - {eval_time: 4m, alertname: SnowshedRouteResting}
      - {eval_time: 10m, alertname: SnowshedCallersHeldBack}
      - eval_time: 20m
        alertname: SnowshedRouteResting
        exp_alerts:
          - exp_labels: {severity: warning, backend: db, route: report}
            exp_annotations: {summary: report keeps failing while db answers other routes.}
      - eval_time: 20m
        alertname: SnowshedCallersHeldBack
        exp_alerts:
          - exp_labels: {severity: info, backend: db}
            exp_annotations: {summary: A caller keeps asking for more than its share of db.}

  - name: a wrong config stays on one instance, and is mended at once on another
    interval: 1m
    input_series:
      - {series: 'snowshed_reload_failed{instance="a"}', values: 0 1x9}
      - {series: 'snowshed_reload_failed{instance="b"}', values: 0 0 0 1 0x6}
    alert_rule_test:
      - eval_time: 3m
        alertname: SnowshedReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has refused its new config, and keeps an older one."}
