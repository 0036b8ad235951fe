# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy owner and standby raise nothing
    interval: 1m
    input_series:
      - {series: 'rabbit_qps_owner{job="q", instance="a"}', values: 1x30}
      - {series: 'rabbit_qps_owner{job="q", instance="b"}', values: 0x30}
      - {series: 'rabbit_qps_connected{job="q", instance="a"}', values: 1x30}
      - {series: 'rabbit_qps_blocked{job="q", instance="a"}', values: 0x30}
      - {series: 'rabbit_qps_takeovers_total{job="q", instance="a"}', values: 0x20 1x9}
      - {series: 'rabbit_qps_dead_messages{job="q", instance="a"}', values: 0x30}
      - {series: 'rabbit_qps_messages_refused_total{job="q", instance="a"}', values: 7x30}
      - {series: 'rabbit_qps_unread_messages{job="q", instance="a"}', values: 50x30}
      - {series: 'rabbit_qps_oldest_wait_seconds{job="q", instance="a"}', values: 60x30}
      - {series: 'rabbit_qps_problems{job="q", instance="a", kind="policy"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'rabbit_qps_owner{job="q", instance="a"}', values: 0x30}
      - {series: 'rabbit_qps_connected{job="q", instance="a"}', values: 0x30}
      - {series: 'rabbit_qps_blocked{job="q", instance="a"}', values: 1x30}
      - {series: 'rabbit_qps_takeovers_total{job="q", instance="a"}', values: 0+1x30}
      - {series: 'rabbit_qps_dead_messages{job="q", instance="a"}', values: 1x30}
      - {series: 'rabbit_qps_messages_refused_total{job="q", instance="a"}', values: 0+5x30}
      - {series: 'rabbit_qps_unread_messages{job="q", instance="a"}', values: 20000x30}
      - {series: 'rabbit_qps_oldest_wait_seconds{job="q", instance="a"}', values: 4000x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RabbitQpsNoOwner"}', value: 1}
          - {labels: '{alertname="RabbitQpsDisconnected"}', value: 1}
          - {labels: '{alertname="RabbitQpsBrokerBlocked"}', value: 1}
          - {labels: '{alertname="RabbitQpsOwnerFlapping"}', value: 1}
          - {labels: '{alertname="RabbitQpsDeadLetters"}', value: 1}
          - {labels: '{alertname="RabbitQpsDestinationFull"}', value: 1}
          - {labels: '{alertname="RabbitQpsIngressBehind"}', value: 1}
          - {labels: '{alertname="RabbitQpsLongWait"}', value: 1}

  - name: each kind of problem raises one alert, on any instance, until it is mended
    interval: 1m
    input_series:
      - {series: 'rabbit_qps_problems{job="q", instance="a", kind="policy"}', values: 2x5 0x5}
      - {series: 'rabbit_qps_problems{job="q", instance="b", kind="policy"}', values: 1x5 0x5}
      - {series: 'rabbit_qps_problems{job="q", instance="a", kind="rules"}', values: 0x11}
      - {series: 'rabbit_qps_problems{job="q", instance="b", kind="rules"}', values: 0x5 1x5}
    alert_rule_test:
      - alertname: RabbitQpsProblem
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: q, kind: policy, severity: warning}
            exp_annotations:
              summary: A problem of the kind policy needs an operator.
              description: Run rabbit-qps status for the problem and the command that mends it. A standby's own problems are in its log and on its dashboard.
    promql_expr_test:
      - expr: count by (kind) (ALERTS{alertname="RabbitQpsProblem", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{kind="rules"}', value: 1}

  - name: no instance at all
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RabbitQpsAbsent"}', value: 1}
