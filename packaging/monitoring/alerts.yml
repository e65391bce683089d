# The daemon judges its own health by the thresholds in its [warnings] table, so most alerts only pass that on.
# These rules expect the scrape job to be named "raincheck".
groups:
  - name: raincheck
    rules:
      - alert: RaincheckDown
        expr: up{job="raincheck"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not answering"
      - alert: RaincheckCritical
        expr: max by (job, code, target) (raincheck_warnings{level="critical"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.target }}: {{ $labels.code }}"
          description: "Run raincheck status, and see {{ $labels.code }} in troubleshooting.md."
      - alert: RaincheckWarning
        expr: max by (job, code, target) (raincheck_warnings{level="warning"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }}: {{ $labels.code }}"
          description: "Run raincheck status, and see {{ $labels.code }} in troubleshooting.md."
      - alert: RaincheckRequestsFailing
        expr: >-
          sum by (job, service) (rate(raincheck_service_requests_total{outcome="failed"}[5m]))
          / sum by (job, service) (rate(raincheck_service_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.service }} are failing"
      - alert: RaincheckDiskFilling
        expr: predict_linear(raincheck_store_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The store's disk on {{ $labels.instance }} will be full within six hours"
      - alert: RaincheckRestarting
        expr: changes(raincheck_start_time_seconds[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"
