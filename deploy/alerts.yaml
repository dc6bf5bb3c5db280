# Example Prometheus rules for `ballast --no-ui --listen :8080`, scraped as the job "ballast".
# For the Prometheus operator, put `groups` under the spec of a PrometheusRule.
groups:
  - name: ballast
    rules:
      - alert: DatabaseTakesNoWrites
        expr: ballast_database_writable == 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.workload }} takes no writes"
          runbook: "ballast check {{ $labels.workload }} -n {{ $labels.namespace }}"
      - alert: DatabaseProblem
        expr: ballast_finding{severity="problem"} == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.check }} on {{ $labels.object }} in {{ $labels.namespace }}"
          runbook: "ballast check -n {{ $labels.namespace }}"
      - alert: DatabaseWouldNotSurviveANode
        expr: ballast_database_survives{loss="node"} == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.workload }} would stop with one node"
          runbook: "ballast check {{ $labels.workload }} -n {{ $labels.namespace }}"
      - alert: ReplicaLags
        expr: ballast_member_lag_bytes > 256 * 1024 * 1024
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is {{ $value | humanize1024 }}B behind"
          runbook: "ballast get roles -n {{ $labels.namespace }}"
      # Silence from the rules above means nothing while ballast cannot see.
      - alert: BallastCannotCheck
        expr: ballast_unchecked_sources > 0 or ballast_link_up == 0 or absent(ballast_link_up)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "ballast cannot read all that it should"
          runbook: "ballast check -A"
