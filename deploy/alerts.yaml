# Prometheus alert rules. docs/alerts.md says what to do about each.
groups:
  - name: everwarm
    rules:
      - alert: EverwarmNoRefresher
        expr: max by (dataset) (everwarm_refreshers) == 0 or absent(everwarm_refreshers)
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No refresher serves {{ $labels.dataset }}"}
      - alert: EverwarmReadsFailing
        expr: >
          sum by (dataset) (rate(everwarm_reads_total{source="failed"}[5m]))
          / sum by (dataset) (rate(everwarm_reads_total[5m])) > 0.01
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Over 1% of the reads of {{ $labels.dataset }} fail"}
      - alert: EverwarmRedisDown
        expr: min by (instance) (everwarm_redis_up) == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot use Redis"}
      - alert: EverwarmBreakerOpen
        expr: max by (dataset) (everwarm_breaker_open) == 1
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Queries for {{ $labels.dataset }} are being stopped"}
      - alert: EverwarmReadsShed
        expr: sum by (dataset) (rate(everwarm_reads_shed_total[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Reads of {{ $labels.dataset }} do not get their loads in time"}
      - alert: EverwarmLoadsFailing
        expr: sum by (dataset) (rate(everwarm_keys_loaded_total{result="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Some keys of {{ $labels.dataset }} cannot be loaded"}
      - alert: EverwarmRedisFull
        expr: max(everwarm_redis_memory_ratio) > 0.9 or sum(increase(everwarm_keys_evicted_total[15m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Redis is near maxmemory"}
      - alert: EverwarmBacklogOld
        expr: max by (dataset) (everwarm_backlog_age_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Jobs for {{ $labels.dataset }} wait over a minute"}
      - alert: EverwarmFeedBehind
        expr: min by (dataset) (everwarm_feed_lag_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The change feed of {{ $labels.dataset }} is behind"}
      - alert: EverwarmFeedSkipping
        expr: sum by (dataset) (rate(everwarm_marks_total{reason=~"backlog|slow|locked|unreadable"}[5m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The change feed keeps marking all of {{ $labels.dataset }}"}
      - alert: EverwarmFilterUnused
        expr: max by (dataset) (everwarm_filter_in_use) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Absent ids of {{ $labels.dataset }} reach Postgres"}
      - alert: EverwarmJobsDropped
        expr: sum by (dataset) (increase(everwarm_jobs_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Something enqueues malformed jobs for {{ $labels.dataset }}"}
