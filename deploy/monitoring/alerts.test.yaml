# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy fleet raises nothing
    interval: 1m
    input_series:
      - {series: 'aot_source_up{source="store"}', values: 1x120}
      - {series: aot_misses_total, values: 7x120}
      - {series: 'aot_kernel_misses_total{kernel="gemm"}', values: 7x120}
      - {series: 'aot_builds_total{state="failed"}', values: 0+1x120}
      - {series: 'aot_builds_total{state="succeeded"}', values: 0+1x120}
      - {series: 'aot_build_variants_total{outcome="cached"}', values: 0+90x120}
      - {series: 'aot_build_variants_total{outcome="compiled"}', values: 0+10x120}
      - {series: 'aot_fetch_seconds_bucket{le="2.5"}', values: 0+99x120}
      - {series: 'aot_fetch_seconds_bucket{le="+Inf"}', values: 0+100x120}
      - {series: 'aot_queue_jobs{queue="aot.1"}', values: 9x120}
      - {series: 'aot_queue_workers{queue="aot.1"}', values: 2x120}
      - {series: aot_jit_late_compiles_total, values: 4x120}
      - {series: 'aot_jit_open_late_compiles{kernel="Fill", reason="old"}', values: 4x120}
      - {series: aot_jit_mismatches_total, values: 1x120}
      - {series: 'aot_jit_requests_total{compiler="triton", outcome="refusals"}', values: 3x120}
      - {series: 'aot_jit_requests_total{compiler="triton", outcome="compiles"}', values: 0+1x120}
      - {series: aot_jit_failed_starts_total, values: 2x120}
      - {series: 'aot_jit_unanswered_total{compiler="nvcc"}', values: 5x120}
      # The processes restart within ten minutes of a rollback.
      - {series: aot_rolled_back_processes, values: 0x110 8x8 0x2}
    promql_expr_test:
      # Old misses do not count as new when scraping begins.
      - {expr: ALERTS, eval_time: 3m, exp_samples: []}
      - {expr: ALERTS, eval_time: 120m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'aot_source_up{source="store"}', values: 0x120}
      - {series: aot_misses_total, values: 0+1x120}
      - {series: 'aot_kernel_misses_total{kernel="gemm"}', values: 0+1x120}
      - {series: 'aot_kernel_misses_total{kernel="new"}', values: _x115 1x5}
      - {series: 'aot_builds_total{state="failed"}', values: 0+1x120}
      - {series: 'aot_builds_total{state="succeeded"}', values: 3x120}
      - {series: 'aot_build_variants_total{outcome="cached"}', values: 0+10x120}
      - {series: 'aot_build_variants_total{outcome="compiled"}', values: 0+90x120}
      - {series: 'aot_fetch_seconds_bucket{le="2.5"}', values: 0+50x120}
      - {series: 'aot_fetch_seconds_bucket{le="5.0"}', values: 0+100x120}
      - {series: 'aot_fetch_seconds_bucket{le="+Inf"}', values: 0+100x120}
      - {series: 'aot_queue_jobs{queue="aot.1"}', values: 9x120}
      - {series: 'aot_queue_workers{queue="aot.1"}', values: 0x120}
      - {series: aot_jit_late_compiles_total, values: 0x115 1x5}
      - {series: 'aot_jit_open_late_compiles{kernel="Fill", reason="new"}', values: _x116 1x4}
      - {series: aot_jit_mismatches_total, values: 0x115 1x5}
      - {series: 'aot_jit_requests_total{compiler="triton", outcome="refusals"}', values: 0x115 1x5}
      - {series: aot_jit_failed_starts_total, values: 0x115 1x5}
      - {series: 'aot_jit_unanswered_total{compiler="nvcc"}', values: 0x115 1x5}
      - {series: 'aot_tag_failed_variants{tag="prod"}', values: _x115 2x5}
      - {series: aot_rolled_back_processes, values: 0x100 8x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 120m
        exp_samples:
          - {labels: '{alertname="AotCallsMiss"}', value: 2}
          - {labels: '{alertname="AotCompilesAreLate"}', value: 1}
          - {labels: '{alertname="AotStartsFail"}', value: 2}
          - {labels: '{alertname="AotCacheGivesNoAnswer"}', value: 1}
          - {labels: '{alertname="AotCachedCodeWasWrong"}', value: 1}
          - {labels: '{alertname="AotTagFailedVerification"}', value: 1}
          - {labels: '{alertname="AotRolledBackReleaseIsServed"}', value: 1}
          - {labels: '{alertname="AotBuildsFail"}', value: 1}
          - {labels: '{alertname="AotBuildCacheIsCold"}', value: 1}
          - {labels: '{alertname="AotFetchesAreSlow"}', value: 1}
          - {labels: '{alertname="AotQueueHasNoWorker"}', value: 1}
          - {labels: '{alertname="AotSourceIsDown"}', value: 1}

  - name: silence raises an alert
    interval: 1m
    input_series:
      - {series: 'aot_source_up{source="store"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="AotDashboardIsDown"}', value: 1}
