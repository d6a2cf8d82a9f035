// Package backendtest checks what the provider relies on in every backend.
package backendtest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/provider"
)

// Label is the provider label that the backend under test must have.
const Label = "suite"

// Run checks a new backend that can make a VM of the type in the zone. It leaves no VM behind.
func Run(t *testing.T, backend provider.Backend, instanceType provider.InstanceType, zone string) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	prefix := Label + "/OnDemand/" + instanceType.Name + "/" + zone + "/"
	machineID, metadata := prefix+"000-1", map[string]string{"team\x00": "maps\n🐑", "empty": ""}
	operation := func(id string, vm provider.VM) *provider.Operation {
		return &provider.Operation{
			ID: id, VM: vm, Type: instanceType, Zone: zone, Cluster: "blue", Metadata: metadata, Blob: []byte("true\n"),
			Persist: func(provider.Progress) error { return nil },
		}
	}
	creation := func(id string) *provider.Operation {
		return operation(id, provider.VM{MachineID: machineID, CreatedBy: id})
	}
	// twice repeats a call, as a restart just before its result was saved does.
	twice := func(call func(context.Context, *provider.Operation) error, op *provider.Operation) {
		t.Helper()
		require.NoError(t, call(ctx, op))
		require.NoError(t, call(ctx, op))
	}
	describe := func(known ...provider.VM) provider.Inventory {
		t.Helper()
		inventory, err := backend.DescribeManaged(ctx, known)
		require.NoError(t, err)
		return inventory
	}
	require.Zero(t, describe())

	unsaved := creation("op-unsaved")
	unsaved.Persist = func(provider.Progress) error { return errors.New("disk full") }
	require.ErrorContains(t, backend.CloneVM(ctx, unsaved), "disk full")
	require.Zero(t, describe(), "no VM is made before its name is saved")
	twice(backend.DeleteVM, unsaved)

	// The VM begins as a spare.
	create := creation("op-create")
	create.VM.MachineID = prefix + "spare.abcd1234"
	twice(backend.CloneVM, create)
	vm := provider.VM{MachineID: machineID, Ref: create.Progress.Ref, CreatedBy: create.ID}
	require.Regexp(t, "^"+zone+"/.", vm.Ref)
	require.Equal(t, create.VM.MachineID, describe().Unknown[0].MachineID)
	claim := func(ctx context.Context, op *provider.Operation) error {
		return backend.Claim(ctx, op, create.VM.MachineID)
	}
	require.Error(t, claim(ctx, operation("op-thief", provider.VM{MachineID: machineID, Ref: vm.Ref, CreatedBy: "op-other"})))
	twice(claim, operation("op-claim", vm))
	require.NoError(t, backend.DeleteVM(ctx, operation("op-late", provider.VM{MachineID: create.VM.MachineID, Ref: vm.Ref, CreatedBy: create.ID})))
	require.Zero(t, describe(vm))
	require.Equal(t, []provider.FoundVM{{VM: vm, Standing: provider.Free}}, describe().Unknown)

	configure := operation("op-configure", vm)
	twice(backend.EnsureRunning, configure)
	twice(backend.Configure, configure)
	require.Equal(t, []provider.FoundVM{{VM: vm, Standing: provider.Assigned, Cluster: "blue", Metadata: metadata}}, describe().Unknown)
	twice(backend.Drain, operation("op-drain", vm))
	require.Equal(t, []provider.FoundVM{{VM: vm, Standing: provider.Free}}, describe().Unknown)

	// A record of an earlier VM in the same place reaches nothing.
	earlier := vm
	earlier.CreatedBy = "op-earlier"
	require.Error(t, backend.EnsureRunning(ctx, operation("op-stale", earlier)))
	require.NoError(t, backend.DeleteVM(ctx, operation("op-stale", earlier)))
	require.Zero(t, describe(vm))

	twice(backend.DeleteVM, operation("op-delete", vm))
	require.Equal(t, provider.Inventory{Gone: []provider.VM{vm}}, describe(vm))
	require.Error(t, backend.EnsureRunning(ctx, operation("op-late", vm)))
}
