# Alerts on the file of `fabscope watch --prometheus`. Name this under rule_files in prometheus.yml.
groups:
  - name: fabscope
    rules:
      - alert: FabscopeJobHangs
        expr: fabscope_finding_rank{cause=~"hang|mismatch"} and on (run, instance) time() - fabscope_watch_timestamp_seconds < 60
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} stands still ({{ $labels.cause }}){{ if ge $value 0.0 }} because of rank {{ $value }}{{ end }}."
      - alert: FabscopeStepsSlowDown
        expr: fabscope_step_time_seconds > 1.2 * quantile_over_time(0.5, fabscope_step_time_seconds[6h])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A step of {{ $labels.run }} takes {{ $value | humanizeDuration }}, a fifth more than usual."
      - alert: FabscopeWatchHasStopped
        expr: time() - fabscope_watch_timestamp_seconds > 60 and fabscope_running == 1
        labels:
          severity: warning
        annotations:
          summary: "Nothing watches {{ $labels.run }} any more."
