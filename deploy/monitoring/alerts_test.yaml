# Each alert is quiet at first, and then fires for the sick series but not for the healthy ones beside it.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_panics_total{instance="a"}', values: 0x4 1x20}
      - {series: 'bigfleet_proxmox_panics_total{instance="b"}', values: 3x25}
    alert_rule_test:
      - {alertname: BigfleetProxmoxPanics, eval_time: 4m}
      - alertname: BigfleetProxmoxPanics
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "A gRPC handler panicked. Report the stack from the log."}
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_api_calls_total{op="CloneVM",outcome="error"}', values: 0+2x20}
      - {series: 'bigfleet_proxmox_api_calls_total{op="CloneVM",outcome="success"}', values: 0+15x20}
      - {series: 'bigfleet_proxmox_api_calls_total{op="Drain",outcome="error"}', values: 0+1x20}
      - {series: 'bigfleet_proxmox_api_calls_total{op="Drain",outcome="success"}', values: 0+10x20}
    alert_rule_test:
      - {alertname: BigfleetProxmoxApiErrors, eval_time: 9m}
      - alertname: BigfleetProxmoxApiErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, op: CloneVM}
            exp_annotations: {summary: "Over 10% of CloneVM operations fail. Run drover doctor."}
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_grpc_requests_total{method="Create",code="Aborted"}', values: 0+6x20}
      - {series: 'bigfleet_proxmox_grpc_requests_total{method="Create",code="OK"}', values: 0+94x20}
      - {series: 'bigfleet_proxmox_grpc_requests_total{method="Get",code="NotFound"}', values: 0+4x20}
      - {series: 'bigfleet_proxmox_grpc_requests_total{method="Get",code="OK"}', values: 0+96x20}
    alert_rule_test:
      - {alertname: BigfleetProxmoxGrpcErrors, eval_time: 9m}
      - alertname: BigfleetProxmoxGrpcErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, method: Create}
            exp_annotations: {summary: "Over 5% of Create calls are refused. The log's rpc lines say why."}
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_reconcile_total{instance="a",outcome="success"}', values: 0+1x5 5x40}
      - {series: 'bigfleet_proxmox_reconcile_total{instance="a",outcome="error"}', values: 0+1x45}
      - {series: 'bigfleet_proxmox_reconcile_total{instance="b",outcome="success"}', values: 0+1x45}
    alert_rule_test:
      - {alertname: BigfleetProxmoxReconcileStalled, eval_time: 30m}
      - alertname: BigfleetProxmoxReconcileStalled
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, outcome: success}
            exp_annotations: {summary: "No reconcile has succeeded for half an hour. Run drover doctor."}
  - interval: 1m
    input_series:
      - {series: 'up{job="bigfleet-proxmox-provider",instance="a"}', values: 0x10}
      - {series: 'up{job="bigfleet-proxmox-provider",instance="b"}', values: 1x10}
      - {series: 'up{job="other",instance="c"}', values: 0x10}
    alert_rule_test:
      - {alertname: BigfleetProxmoxProviderDown, eval_time: 4m}
      - alertname: BigfleetProxmoxProviderDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: bigfleet-proxmox-provider, instance: a}
            exp_annotations: {summary: "The provider at a cannot be scraped."}
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_panics_total{provider="dc1",instance="a"}', values: 0x10}
      - {series: 'bigfleet_proxmox_machines{provider="dc1",instance="a",state="idle"}', values: 1x2 stale}
      - {series: 'bigfleet_proxmox_panics_total{provider="dc2",instance="leader"}', values: 0x10}
      - {series: 'bigfleet_proxmox_panics_total{provider="dc2",instance="standby"}', values: 0x10}
      - {series: 'bigfleet_proxmox_machines{provider="dc2",instance="leader",state="idle"}', values: 0x10}
    alert_rule_test:
      - {alertname: DroverNoActiveProvider, eval_time: 4m}
      - alertname: DroverNoActiveProvider
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, provider: dc1}
            exp_annotations: {summary: "Providers run, but none serves. Check etcd's quorum and their logs."}
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_transitions_total{kind="Create",outcome="timeout"}', values: 0x30 1 2 2 2 3x10}
      - {series: 'bigfleet_proxmox_transitions_total{kind="Create",outcome="success"}', values: 0x45}
      - {series: 'bigfleet_proxmox_transitions_total{kind="Drain",outcome="error"}', values: 0+1x45}
      - {series: 'bigfleet_proxmox_transitions_total{kind="Drain",outcome="success"}', values: 0+5x45}
    alert_rule_test:
      - {alertname: DroverTransitionsFailing, eval_time: 33m}
      - alertname: DroverTransitionsFailing
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Create}
            exp_annotations: {summary: "Over 20% of Create transitions fail. See drover machine history."}
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_machines{provider="dc1",state="failed"}', values: 1x70}
      - {series: 'bigfleet_proxmox_machines{provider="dc2",state="failed"}', values: 1x5 0x65}
      - {series: 'bigfleet_proxmox_machines{provider="dc2",state="idle"}', values: 9x70}
    alert_rule_test:
      - {alertname: DroverMachinesStayFailed, eval_time: 59m}
      - alertname: DroverMachinesStayFailed
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, provider: dc1}
            exp_annotations: {summary: "There have been FAILED machines for an hour. Read their errors, then run drover machine recycle."}
  - interval: 1m
    input_series:
      - {series: 'bigfleet_proxmox_vms_vanished_total{instance="a"}', values: 0x4 1x20}
      - {series: 'bigfleet_proxmox_vms_vanished_total{instance="b"}', values: 2x25}
    alert_rule_test:
      - {alertname: DroverVMsVanished, eval_time: 4m}
      - alertname: DroverVMsVanished
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Something other than Drover removed its VMs."}
  - interval: 1m
    input_series:
      - {series: 'up{job="drover-agent",instance="a"}', values: 0x10}
      - {series: 'up{job="drover-agent",instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: DroverAgentDown, eval_time: 4m}
      - alertname: DroverAgentDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: drover-agent, instance: a}
            exp_annotations: {summary: "The agent at a cannot be scraped. If its host is up, its guests run on."}
  - interval: 1m
    input_series:
      - {series: 'drover_agent_drifting{kind="subnet"}', values: 1x20}
      - {series: 'drover_agent_drifting{kind="vm"}', values: 1x2 0x18}
    alert_rule_test:
      - {alertname: DroverAgentDrift, eval_time: 14m}
      - alertname: DroverAgentDrift
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, kind: subnet}
            exp_annotations: {summary: "A subnet differs from its record and is not repaired. Run drover-agent doctor."}
  - interval: 1m
    input_series:
      - {series: 'syonad_vms_total{state="error"}', values: 1x20}
      - {series: 'syonad_vms_total{state="running"}', values: 5x20}
    alert_rule_test:
      - {alertname: DroverAgentVMsInError, eval_time: 14m}
      - alertname: DroverAgentVMsInError
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, state: error}
            exp_annotations: {summary: "A VM is in error. Its error field says why."}
