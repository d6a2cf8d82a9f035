package proxmox

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/pve"
	"drover/internal/pve/sim"
	simguest "drover/internal/pve/sim/guest"
	"drover/internal/pve/sim/scripted"
)

// patience only keeps a broken test from hanging.
const patience = 90 * time.Second

var small = provider.InstanceType{Name: "pve.small", VCPU: 2, MemoryMiB: 1024, TemplateVMID: sim.DefaultTemplate}

// rig is a backend on a simulated cluster of its own.
type rig struct {
	*sim.Cluster
	*Backend
	t        *testing.T
	ctx      context.Context
	settings Config
	logs     logBuffer
	serial   atomic.Int32
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func newRig(t *testing.T, cluster sim.Config) *rig {
	cluster.NewGuest = func(int) simguest.Guest { return scripted.New() }
	c, err := sim.Start(cluster)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)

	r := &rig{Cluster: c, t: t, ctx: ctx}
	r.settings = Config{
		API:   pve.Config{URLs: []string{c.URL()}, Fingerprints: c.Fingerprints()},
		Label: "lab", Pool: c.Pool(), Guest: node.DefaultConfig(), Log: slog.New(slog.NewTextHandler(&r.logs, nil)),
	}
	r.useToken(c.Token())
	t.Cleanup(func() {
		assert.NotContains(t, r.logs.String(), c.Token().Secret)
		if t.Failed() {
			t.Log(r.logs.String())
		}
	})
	return r
}

// onEachVersion runs a test on Proxmox VE 8 with the older HTTP server, and on 9.
func onEachVersion(t *testing.T, cluster sim.Config, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("pve", version), func(t *testing.T) {
			t.Parallel()
			cluster := cluster
			cluster.Version, cluster.OldHTTP = version, version == 8
			test(t, newRig(t, cluster))
		})
	}
}

// restart replaces the backend with one that remembers nothing.
func (r *rig) restart() {
	var err error
	r.Backend, err = New(r.settings)
	require.NoError(r.t, err)
	r.t.Cleanup(r.Backend.Close)
}

func (r *rig) useToken(token sim.Token) {
	r.settings.API.TokenID, r.settings.API.TokenSecret = token.ID, token.Secret
	r.restart()
}

func (r *rig) must(err error) {
	r.t.Helper()
	require.NoError(r.t, err)
}

func (r *rig) until(condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, patience, 2*time.Millisecond)
}

func (r *rig) untilLogged(text string) {
	r.t.Helper()
	r.until(func() bool { return strings.Contains(r.logs.String(), text) })
}

func (r *rig) operation(vm provider.VM, zone string) *provider.Operation {
	return &provider.Operation{
		ID: fmt.Sprint("op-", r.serial.Add(1)), VM: vm, Type: small, Zone: zone,
		Cluster: "blue", Blob: []byte("echo ran >> /tmp/runs\n"), Grace: time.Second,
		Persist: func(provider.Progress) error { return nil },
	}
}

func (r *rig) creation(zone string) *provider.Operation {
	op := r.operation(provider.VM{}, zone)
	op.VM = provider.VM{MachineID: fmt.Sprintf("%s/OnDemand/pve.small/%s/%03d", r.settings.Label, zone, r.serial.Add(1)), CreatedBy: op.ID}
	return op
}

func (r *rig) on(vm provider.VM) *provider.Operation {
	zone, _, _ := strings.Cut(vm.Ref, "/")
	return r.operation(vm, zone)
}

func made(op *provider.Operation) provider.VM {
	vm := op.VM
	vm.Ref = op.Progress.Ref
	return vm
}

func (r *rig) create(zone string) provider.VM {
	r.t.Helper()
	op := r.creation(zone)
	r.must(r.CloneVM(r.ctx, op))
	return made(op)
}

// rollBack clears up after a failed CloneVM, as the provider does.
func (r *rig) rollBack(failed *provider.Operation) error {
	op := *failed
	op.VM = made(failed)
	return r.DeleteVM(r.ctx, &op)
}

// begin starts a call. wait returns its result, and interrupt ends its context first.
func (r *rig) begin(call func(context.Context, *provider.Operation) error, op *provider.Operation) (wait, interrupt func() error) {
	ctx, cancel := context.WithCancel(r.ctx)
	r.t.Cleanup(cancel)
	result := make(chan error, 1)
	go func() { result <- call(ctx, op) }()
	return func() error { return <-result }, func() error { cancel(); return <-result }
}

func (r *rig) idOf(vm provider.VM) int {
	r.t.Helper()
	at, err := pve.ParseVM(vm.Ref)
	r.must(err)
	return at.ID
}

func (r *rig) live(vm provider.VM) sim.VM {
	r.t.Helper()
	live, ok := r.VM(r.idOf(vm))
	require.True(r.t, ok, "VM %s does not exist", vm.Ref)
	return live
}

func (r *rig) inside(vm provider.VM) *scripted.Guest { return r.Guest(r.idOf(vm)).(*scripted.Guest) }

func (r *rig) readFile(vm provider.VM, path string) string {
	r.t.Helper()
	content, err := r.inside(vm).ReadFile(r.ctx, path)
	r.must(err)
	return string(content)
}

func (r *rig) describe(known ...provider.VM) provider.Inventory {
	r.t.Helper()
	inventory, err := r.DescribeManaged(r.ctx, known)
	r.must(err)
	return inventory
}

// addBigFleetVM adds a VM with the marks that BigFleet's own provider leaves.
func (r *rig) addBigFleetVM(vmid int, label, pool string) provider.VM {
	vm := provider.VM{MachineID: fmt.Sprintf("%s/OnDemand/pve.small/pve1/%03d", label, vmid), Ref: fmt.Sprint("pve1/", vmid), CreatedBy: "op-1"}
	r.must(r.AddVM(sim.VM{VMID: vmid, Pool: pool, Config: map[string]string{
		"name":        vmName("pve.small", vm.MachineID),
		"description": "BigFleet managed VM. machine_id=" + vm.MachineID + " operation_id=op-1",
		"tags":        "bigfleet;" + machineTag(vm.MachineID),
		"agent":       "1",
	}}))
	return vm
}

// addStranger adds somebody else's running VM, and checks at the end of the test that nothing touched it.
func (r *rig) addStranger(vmid int, node, pool string) {
	r.must(r.AddVM(sim.VM{VMID: vmid, Node: node, Pool: pool, Running: true, Config: map[string]string{"name": "payroll", "agent": "1"}}))
	before, _ := r.VM(vmid)
	since := time.Now()
	r.t.Cleanup(func() {
		after, _ := r.VM(vmid)
		assert.Equal(r.t, before, after)
		assert.Empty(r.t, r.Requests(sim.Match{VMID: vmid, Where: func(req sim.Request) bool {
			return req.Time.After(since) && req.Method != http.MethodGet && !strings.HasSuffix(req.Path, "/ping")
		}}))
	})
}

// calls counts requests, apart from those that wait on a task or the guest.
func (r *rig) calls() (count int) {
	for route, n := range r.Counts("") {
		if !strings.Contains(route, "/tasks/") && !strings.Contains(route, "/agent/") {
			count += n
		}
	}
	return count
}

func (r *rig) untilTasksEnd() {
	r.until(func() bool {
		return !slices.ContainsFunc(r.Tasks(), func(task sim.Task) bool { return task.ExitStatus == "" })
	})
}

func (r *rig) requireNothingLeft() {
	r.t.Helper()
	r.untilTasksEnd()
	require.Empty(r.t, r.VMs())
	require.Empty(r.t, r.Volumes())
}

func once() sim.Schedule { return sim.Schedule{Times: 1} }

func offered(instanceType provider.InstanceType, zones ...string) (offerings []provider.Offering) {
	for _, zone := range zones {
		offerings = append(offerings, provider.Offering{Profile: provider.Profile{Type: instanceType, Zone: zone}, Count: 1})
	}
	return offerings
}
