# Prometheus rules over the dashboard's /metrics. alerts.test.yaml shows each of them fire.
groups:
  - name: cute-aot
    rules:
      - alert: AotCallsMiss
        # The second half catches a kernel whose very first report holds a miss.
        expr: >-
          increase(aot_kernel_misses_total[10m]) > 0
          or (aot_kernel_misses_total > 0 unless aot_kernel_misses_total offset 10m)
          and on (job, instance) increase(aot_misses_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls of {{ $labels.kernel }} find no variant. `aot misses` says what to build.

      - alert: AotCompilesAreLate
        # A late compile stays open until the tags that processes open hold it.
        # The second half lets an old one lapse.
        expr: >-
          aot_jit_open_late_compiles > 0
          and on (job, instance) increase(aot_jit_late_compiles_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A release lacks {{ $labels.kernel }}: {{ $labels.reason }}. `aot misses` gives the fix."

      - alert: AotStartsFail
        expr: >-
          increase(aot_jit_requests_total{outcome="refusals"}[15m]) > 0
          or increase(aot_jit_failed_starts_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Programs were refused a compile, or could not have their release. The Drop-in page says why.

      - alert: AotCacheGivesNoAnswer
        expr: increase(aot_jit_unanswered_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Programs run {{ $labels.compiler }} because they cannot read the store or their disk cache.

      - alert: AotCachedCodeWasWrong
        expr: increase(aot_jit_mismatches_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: A new compile contradicted a hit. The program's log names the kernel.

      - alert: AotTagFailedVerification
        expr: aot_tag_failed_variants > 0
        labels: {severity: warning}
        annotations:
          summary: The tag {{ $labels.tag }} names a release that failed verification.

      - alert: AotRolledBackReleaseIsServed
        expr: aot_rolled_back_processes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Processes still serve a release that was rolled back. Restart them.

      - alert: AotBuildsFail
        expr: >-
          increase(aot_builds_total{state="failed"}[1h]) > 0
          unless ignoring (state) increase(aot_builds_total{state="succeeded"}[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Builds failed in the last hour, and none succeeded.

      - alert: AotBuildCacheIsCold
        expr: >-
          sum without (outcome) (increase(aot_build_variants_total{outcome="cached"}[6h]))
          / sum without (outcome) (increase(aot_build_variants_total[6h])) < 0.5
          and sum without (state) (increase(aot_builds_total[6h])) >= 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Builds compile most of their variants. The Builds page says why.

      - alert: AotFetchesAreSlow
        expr: histogram_quantile(0.95, rate(aot_fetch_seconds_bucket[15m])) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One download in twenty takes over 2.5 s.

      - alert: AotQueueHasNoWorker
        expr: aot_queue_jobs > 0 and aot_queue_workers == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait in {{ $labels.queue }}, and no worker listens to it.

      - alert: AotSourceIsDown
        expr: aot_source_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The dashboard cannot read its source "{{ $labels.source }}".

      - alert: AotDashboardIsDown
        expr: absent(aot_source_up)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The dashboard is not being scraped, so none of these alerts can fire.
