# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a slow start and one survived fault raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="relight"}', values: 1x30}
      - {series: 'relight:serving', values: 0x10 1x5 0 1x13}
      - {series: 'relight:worker_restarts_total{cause="crash"}', values: 0x16 1x14}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []

  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="relight"}', values: 0x30}
      - {series: 'relight:serving', values: 0x30}
      - {series: 'relight:degraded', values: 1x30}
      - {series: 'relight:worker_restarts_total{cause="device_memory"}', values: 0+1x30}
      - {series: 'relight:front_restarts_total{cause="crash"}', values: 0+1x30}
      - {series: 'relight:reloads_total{outcome="refused"}', values: 0x25 1x5}
      - {series: 'relight:culprits_found_total', values: 0x25 1x5}
      - {series: 'relight:damaged_kv_blocks_total', values: 0x25 1x5}
      - {series: 'vllm:admission_rejections_total{job="relight"}', values: 0+1x30}
      - {series: 'vllm:num_preemptions_total{job="relight"}', values: 0+10x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RelightDown"}', value: 1}
          - {labels: '{alertname="RelightNotRecovering"}', value: 1}
          - {labels: '{alertname="RelightDeviceMemoryFault"}', value: 1}
          - {labels: '{alertname="RelightWorkersRestarting"}', value: 1}
          - {labels: '{alertname="RelightFrontRestarting"}', value: 1}
          - {labels: '{alertname="RelightReloadRefused"}', value: 1}
          - {labels: '{alertname="RelightDegraded"}', value: 1}
          - {labels: '{alertname="RelightRequestCrashesWorker"}', value: 1}
          - {labels: '{alertname="RelightKvDamaged"}', value: 1}
          - {labels: '{alertname="RelightRefusingLoad"}', value: 1}
          - {labels: '{alertname="RelightKvCacheTooSmall"}', value: 1}
