# One worker fault raises no alert: clients see only a pause. docs/operating.md says what to do
# about each of these.
groups:
  - name: relight
    rules:
      - alert: RelightDown
        expr: up{job="relight"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: RelightNotRecovering
        # A replica that is still starting has had no restart.
        expr: relight:serving == 0 and sum without (cause) (relight:worker_restarts_total) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Replica {{ $labels.engine }} of {{ $labels.instance }} is not back after a fault."

      - alert: RelightDeviceMemoryFault
        expr: increase(relight:worker_restarts_total{cause="device_memory"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A GPU of {{ $labels.instance }} reported an uncorrectable memory error."

      - alert: RelightWorkersRestarting
        # Finding one culprit takes a handful of restarts.
        expr: sum without (cause) (increase(relight:worker_restarts_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.instance }} keep failing."

      - alert: RelightFrontRestarting
        expr: sum without (cause) (increase(relight:front_restarts_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "The front of {{ $labels.instance }} keeps failing."

      - alert: RelightReloadRefused
        expr: increase(relight:reloads_total{outcome="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a reload, and still runs its old configuration."

      - alert: RelightDegraded
        expr: relight:degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs small or plain steps, because others crash."

      - alert: RelightRequestCrashesWorker
        expr: increase(relight:culprits_found_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A request killed the workers of {{ $labels.instance }}, and was refused."

      - alert: RelightKvDamaged
        expr: increase(relight:damaged_kv_blocks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.instance }} overwrote KV before it died."

      - alert: RelightRefusingLoad
        expr: sum without (reason) (rate(vllm:admission_rejections_total{job="relight"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.instance }} is full, and requests get 503."

      - alert: RelightKvCacheTooSmall
        expr: rate(vllm:num_preemptions_total{job="relight"}[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps preempting requests for want of KV cache."
