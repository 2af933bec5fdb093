# Alert rules for the hub's metrics. Hubs that share a database tell the same, so `max by` gives one alert for all.
groups:
  - name: tugd
    rules:
      - alert: TugdStackUnhealthy
        expr: max by (env, stack) (tugd_stack_running_nodes{health="unhealthy"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.stack }} is unhealthy on {{ $value }} node(s) of {{ $labels.env }}."
          description: "`tugd fleet --env {{ $labels.env }}` says where and why."

      - alert: TugdDeployFailed
        expr: max by (env, stack) (tugd_stack_failed_attempts) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The last change to {{ $labels.stack }} has failed on {{ $value }} node(s) of {{ $labels.env }}."
          description: "`tugd fleet --env {{ $labels.env }}` says why, and what runs there instead."

      - alert: TugdRolloutHalted
        expr: max by (env, stack) (tugd_rollout_state{state="halted"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "The rollout of {{ $labels.stack }} in {{ $labels.env }} has halted."
          description: "`tugd rollout list --env {{ $labels.env }}` says why. The stack's next change ends this alert."

      - alert: TugdNodeSilent
        # The wait gives nodes time to come back after the hub itself was down.
        expr: min by (env, node) (tugd_silent_node_checkin_age_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.env }} has been silent for {{ $value | humanizeDuration }}."
          description: "Its stacks may still be running. Run `tugd doctor` on it, or revoke it if it is gone for good."

      - alert: TugdReservationOld
        expr: max by (env) (tugd_oldest_reservation_age_seconds) > 1800
        labels:
          severity: warning
        annotations:
          summary: "A reservation in {{ $labels.env }} has been held for {{ $value | humanizeDuration }}."
          description: "It never expires, and blocks its stack. `tugd placement status --env {{ $labels.env }}` names the node."

      - alert: TugdHubAbsent
        expr: absent(tugd_hub_info)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No tugd hub can be scraped, so no other tugd alert can fire."
          description: "Check the hub, and that the scrape's token has not expired."
