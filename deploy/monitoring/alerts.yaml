# Give each provider's targets a label named provider, and use these two job names: the alerts on up need them.
groups:
  # The alerts that BigFleet documents for its own Proxmox provider, under the same names.
  - name: bigfleet-proxmox-provider
    rules:
      - alert: BigfleetProxmoxPanics
        expr: increase(bigfleet_proxmox_panics_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A gRPC handler panicked. Report the stack from the log.
      - alert: BigfleetProxmoxApiErrors
        expr: |
          sum by (job, provider, op) (rate(bigfleet_proxmox_api_calls_total{outcome="error"}[5m]))
            / sum by (job, provider, op) (rate(bigfleet_proxmox_api_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of {{ $labels.op }} operations fail. Run drover doctor.
      - alert: BigfleetProxmoxGrpcErrors
        expr: |
          sum by (job, provider, method) (rate(bigfleet_proxmox_grpc_requests_total{code!="OK"}[5m]))
            / sum by (job, provider, method) (rate(bigfleet_proxmox_grpc_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of {{ $labels.method }} calls are refused. The log's rpc lines say why.
      - alert: BigfleetProxmoxReconcileStalled
        expr: increase(bigfleet_proxmox_reconcile_total{outcome="success"}[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No reconcile has succeeded for half an hour. Run drover doctor.
      - alert: BigfleetProxmoxProviderDown
        expr: up{job="bigfleet-proxmox-provider"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The provider at {{ $labels.instance }} cannot be scraped.

  - name: drover-provider
    rules:
      # Every running provider exports panics_total, and only one that serves exports machines.
      - alert: DroverNoActiveProvider
        expr: group by (job, provider) (bigfleet_proxmox_panics_total) unless group by (job, provider) (bigfleet_proxmox_machines)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Providers run, but none serves. Check etcd's quorum and their logs.
      - alert: DroverTransitionsFailing
        expr: |
          sum by (job, provider, kind) (increase(bigfleet_proxmox_transitions_total{outcome!="success"}[30m]))
            / sum by (job, provider, kind) (increase(bigfleet_proxmox_transitions_total[30m])) > 0.2
          and sum by (job, provider, kind) (increase(bigfleet_proxmox_transitions_total{outcome!="success"}[30m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Over 20% of {{ $labels.kind }} transitions fail. See drover machine history.
      # Healing takes 5 minutes at first, so what lasts an hour waits for an operator or keeps failing.
      - alert: DroverMachinesStayFailed
        expr: max by (job, provider) (bigfleet_proxmox_machines{state="failed"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: There have been FAILED machines for an hour. Read their errors, then run drover machine recycle.
      - alert: DroverVMsVanished
        expr: increase(bigfleet_proxmox_vms_vanished_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Something other than Drover removed its VMs.

  - name: drover-agent
    rules:
      - alert: DroverAgentDown
        expr: up{job="drover-agent"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent at {{ $labels.instance }} cannot be scraped. If its host is up, its guests run on.
      - alert: DroverAgentDrift
        expr: drover_agent_drifting > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} differs from its record and is not repaired. Run drover-agent doctor.
      - alert: DroverAgentVMsInError
        expr: syonad_vms_total{state="error"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A VM is in error. Its error field says why.
