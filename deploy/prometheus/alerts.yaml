# docs/runbook.md says what to do about each alert.
groups:
  - name: ebb
    rules:
      - alert: EbbHasNoLeader
        expr: >-
          max by (service) (ebb_leader) == 0
          or absent(ebb_leader{service="coordinator"}) or absent(ebb_leader{service="bridge"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The ebb {{ $labels.service }} has no leader, so no drain advances.
      # One unready process is enough to alert, such as a standby that could not take over, or one of three NATS servers with a full disk.
      - alert: EbbIsNotReady
        expr: >-
          min by (service) (ebb_ready) == 0 or absent(ebb_ready{service="nodewatcher"})
          or absent(ebb_ready{service="jobwatcher"}) or absent(ebb_ready{service="deadline"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.service }} process of ebb is down or not ready. Its /readyz says why.
      - alert: EbbMirrorIsStale
        expr: min(ebb_mirror_age_seconds{service="coordinator"}) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: ebb cannot read the cluster, so it stops no alloc and completes no drain.
      - alert: EbbDrainIsBlocked
        expr: sum by (reason) (ebb_drains_blocked{reason!~"batch|order|queued"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Drains have been blocked for 15m ({{ $labels.reason }}). See ebb status.
      - alert: EbbDrainFailed
        expr: sum(increase(ebb_drains_ended_total{result="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A drain has failed, and may have left its node cordoned. See ebb status.
      - alert: EbbRollHalted
        expr: sum(ebb_rolls_halted) > 0
        labels: {severity: warning}
        annotations:
          summary: A roll or the agents' reboots have stopped after a failure, and a node may be out of service. See ebb status.
      - alert: EbbForcedAllocs
        expr: sum(increase(ebb_allocs_forced_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A deadline made ebb stop allocs without regard to their budgets.
      - alert: EbbPolicyHasAProblem
        expr: max by (kind) (ebb_policy_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy in force is not what a coordinator's file says ({{ $labels.kind }}). See ebb status, or that coordinator's log.
      - alert: EbbStepRunnerHasAProblem
        expr: max by (kind) (ebb_steprunner_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A step runner cannot run the steps of its policy file as they are written ({{ $labels.kind }}). See its log.
      - alert: EbbNotifyTargetIsFailing
        expr: max by (target) (ebb_notify_target_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: ebb cannot deliver notices to {{ $labels.target }}, and keeps them for 7 days. See ebb status.
      - alert: EbbNoticeWasDropped
        expr: sum by (target) (increase(ebb_notices_total{result="dropped"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The target {{ $labels.target }} has refused the content of a notice. See the notifier's log.
      - alert: EbbRequestsWait
        expr: sum(ebb_input_lag_messages{stream="EBB_REQUESTS"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests are stored, and not being answered.
