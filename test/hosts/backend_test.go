package hosts

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/backend/backendtest"
	"drover/internal/backend/hosts"
	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/testenv"
	"drover/test/rig"
)

var (
	tiny = provider.InstanceType{Name: "Tiny.1", VCPU: 1, MemoryMiB: 256, DiskGiB: 1}
	// blank goes with blankFleet.
	blank = provider.InstanceType{Name: "blank", VCPU: 1, MemoryMiB: 32}
)

func open(t *testing.T, f *rig.Fleet, edits ...func(*hosts.File)) *hosts.Backend {
	t.Helper()
	file, err := hosts.Load(f.File())
	require.NoError(t, err)
	for _, edit := range edits {
		edit(&file)
	}
	guest := node.DefaultConfig()
	guest.ReadyCommand, guest.DrainCommand = "true", "true"
	backend, err := hosts.New(hosts.Config{File: file, Label: backendtest.Label, Guest: guest})
	require.NoError(t, err)
	return backend
}

// blankFleet has an image with nothing to boot, which costs next to no processor time.
func blankFleet(t *testing.T, configs ...string) *rig.Fleet {
	testenv.Programs(t, "qemu-system-x86_64", "qemu-img")
	f := rig.StartFleet(t, configs...)
	f.AddImage("blank", rig.WriteFile(t, "blank.raw", strings.Repeat("\x00", 1<<20)))
	return f
}

func creation(id string, t provider.InstanceType, zone string) *provider.Operation {
	return &provider.Operation{
		ID: id, VM: provider.VM{MachineID: "machine-" + id, CreatedBy: id}, Type: t, Zone: zone,
		Persist: func(provider.Progress) error { return nil },
	}
}

// begin runs Creates side by side, and interrupts them once their VMs run. It gives each operation its VM's Ref.
func begin(t *testing.T, backend *hosts.Backend, h *rig.Host, ops ...*provider.Operation) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var creating sync.WaitGroup
	defer creating.Wait()
	defer cancel()
	want := len(vmsOn(h)) + len(ops)
	for _, op := range ops {
		creating.Go(func() {
			assert.ErrorIs(t, backend.CloneVM(ctx, op), context.Canceled)
			op.VM.Ref = op.Progress.Ref
		})
	}
	rig.Eventually(t, "the VMs", func() (bool, string) { return len(vmsOn(h)) == want, "too few" })
	for _, vm := range vmsOn(h) {
		rig.Await(h, h.VMs(), vm.Name, host.Running)
	}
}

func addressesOn(h *rig.Host) (addresses []string) {
	for _, vm := range vmsOn(h) {
		addresses = append(addresses, vm.Interfaces[0].IP)
	}
	return addresses
}

func TestBackendSuite(t *testing.T) {
	t.Parallel()
	f := tinyFleet(t, roomy)
	backendtest.Run(t, open(t, f), tiny, "a")
	require.Empty(t, vmsOn(f.Hosts["a"]))
}

func TestCreateWaitsForCloudInit(t *testing.T) {
	testenv.Full(t)
	image := testenv.DebianGuest(t)
	f := rig.StartFleet(t, roomy)
	f.AddImage("debian", image)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	op := creation("op", provider.InstanceType{Name: "debian", VCPU: 1, MemoryMiB: 1024}, "a")
	require.NoError(t, open(t, f).CloneVM(ctx, op))
	h, name := f.Locate(op.Progress.Ref)
	require.Equal(t, name+"\n", h.TryInGuest(name, "test -e /run/cloud-init/result.json && cat /proc/sys/kernel/hostname").Stdout)
}

func TestBurstOnANewHostGetsDistinctAddressesUntilThereIsNoRoom(t *testing.T) {
	t.Parallel()
	f := blankFleet(t, "capacity: {memory_mib: 100}", "")
	backend, a, b := open(t, f), f.Hosts["a"], f.Hosts["b"]
	begin(t, backend, a, creation("1", blank, "a"), creation("2", blank, "a"), creation("3", blank, "a"))
	require.ElementsMatch(t, []string{"10.77.1.1", "10.77.1.2", "10.77.1.3"}, addressesOn(a))
	extra := creation("4", blank, "a")
	require.ErrorContains(t, backend.CloneVM(a.Context(), extra), "this host has no room for 32 MiB")
	require.NoError(t, backend.DeleteVM(a.Context(), extra))

	// Host b is given a range that a's VMs still use.
	backend = open(t, f, func(file *hosts.File) {
		file.Agents[0].Addresses = file.Agents[1].Addresses
		require.NoError(t, file.Agents[1].Addresses.UnmarshalText([]byte("10.77.1.1-10.77.1.4")))
	})
	rig.Eventually(t, "a look at host a", func() (bool, string) {
		inventory, _ := backend.DescribeManaged(t.Context(), nil)
		return len(inventory.Unknown) == 3, "too few VMs"
	})
	begin(t, backend, b, creation("5", blank, "b"))
	require.Equal(t, []string{"10.77.1.4"}, addressesOn(b))
	require.ErrorContains(t, backend.CloneVM(b.Context(), creation("6", blank, "b")), "widen that range")
}

func TestOnlyTheAgentThatHadAVMCanSayItIsGone(t *testing.T) {
	t.Parallel()
	f := blankFleet(t, "", "")
	op := creation("op", blank, "a")
	begin(t, open(t, f), f.Hosts["a"], op)
	describe := func(backend *hosts.Backend) provider.Inventory {
		inventory, err := backend.DescribeManaged(t.Context(), []provider.VM{op.VM})
		require.NoError(t, err)
		return inventory
	}

	renamed := open(t, f, func(file *hosts.File) { file.Agents = file.Agents[:1]; file.Agents[0].Zone = "c" })
	moved := op.VM
	moved.Ref = "c" + strings.TrimPrefix(moved.Ref, "a")
	require.Equal(t, provider.Inventory{Moved: []provider.VM{moved}}, describe(renamed))

	otherDatabase := func(file *hosts.File) { file.Agents = file.Agents[1:]; file.Agents[0].Zone = "a" }
	stranger := open(t, f, otherDatabase)
	require.Zero(t, describe(stranger), "an empty database")
	require.NoError(t, stranger.Check(t.Context(), nil))
	require.Zero(t, describe(stranger), "a database with a VPC of the same name")
	vacant, err := stranger.Vacant(t.Context(), op)
	require.False(t, vacant)
	require.ErrorContains(t, err, "lost_vpcs")
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	require.ErrorIs(t, stranger.DeleteVM(brief, op), context.DeadlineExceeded)

	id := rig.Await(f.Hosts["a"], f.Hosts["a"].VPCs(), "drover", host.Running).ID
	told := open(t, f, otherDatabase, func(file *hosts.File) { file.Agents[0].LostVPCs = []string{id} })
	require.Equal(t, provider.Inventory{Gone: []provider.VM{op.VM}}, describe(told))

	f.Hosts["b"].Kill()
	_, err = told.DescribeManaged(t.Context(), nil)
	require.ErrorContains(t, err, "no agent answers")
}

func TestAStoppedVMIsNotVacantAndAnUnmarkedOneIsLeftAlone(t *testing.T) {
	t.Parallel()
	f := blankFleet(t, "")
	backend, op := open(t, f), creation("op", blank, "a")
	begin(t, backend, f.Hosts["a"], op)
	h, name := f.Locate(op.VM.Ref)
	ctx, ref := h.Context(), host.Ref{Name: name}
	vacant := func() bool {
		vacant, err := backend.Vacant(ctx, op)
		require.NoError(t, err)
		return vacant
	}
	_, err := h.Power(ctx, ref, host.Stop, true)
	require.NoError(t, err)
	labels := rig.Await(h, h.VMs(), name, host.Stopped).Labels
	require.False(t, vacant())

	_, err = h.ChangeVM(ctx, ref, host.VMChange{Labels: &map[string]string{"owner": "someone"}})
	require.NoError(t, err)
	require.ErrorContains(t, backend.DeleteVM(ctx, op), "left alone")
	require.ErrorContains(t, backend.EnsureRunning(ctx, op), "left alone")
	require.Equal(t, host.Stopped, vmsOn(h)[0].State)

	_, err = h.ChangeVM(ctx, ref, host.VMChange{Labels: &labels})
	require.NoError(t, err)
	require.NoError(t, backend.DeleteVM(ctx, op))
	require.True(t, vacant())
}

func TestSetUpSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	f := blankFleet(t, "")
	h := f.Hosts["a"]
	errNamed := errors.New("got as far as naming the VM")
	setUp := func(backend *hosts.Backend) error {
		op := creation("op", blank, "a")
		op.Persist = func(provider.Progress) error { return errNamed }
		return backend.CloneVM(h.Context(), op)
	}
	require.ErrorIs(t, setUp(open(t, f)), errNamed)

	for want, spoil := range map[string]func(*hosts.File){
		"vxlan_id is 7700, not 5":     func(file *hosts.File) { file.Network.VXLANID = 5 },
		"signed by unknown authority": func(file *hosts.File) { file.Agents[0].CAFile = rig.NewCA(t).CertFile },
		"certificate required":        func(file *hosts.File) { file.Agents[0].CertFile = "" },
	} {
		require.ErrorContains(t, setUp(open(t, f, spoil)), want)
	}

	tokenFile := rig.WriteFile(t, "token", "not-the-right-token")
	backend := open(t, f, func(file *hosts.File) { file.Agents[0].TokenFile = tokenFile })
	require.ErrorContains(t, setUp(backend), "send the token")
	require.NoError(t, os.WriteFile(tokenFile, []byte(h.Token()+"\r\n"), 0o600))
	require.ErrorIs(t, setUp(backend), errNamed)

	// The second attempt finds the first one's import in error.
	backend = open(t, f, func(file *hosts.File) {
		file.Images["blank"] = hosts.Image{Source: file.Images["blank"].Source, SHA256: strings.Repeat("0", 64)}
	})
	var imports []string
	for range 2 {
		require.ErrorContains(t, backend.CloneVM(h.Context(), creation("op", blank, "a")), "image blank-000000000000")
		images, err := h.Images().List(h.Context())
		require.NoError(t, err)
		imports = append(imports, images[0].ID)
	}
	require.NotEqual(t, imports[0], imports[1])
}

func TestBridgedVMsGetAddressesOfTheLAN(t *testing.T) {
	t.Parallel()
	f := blankFleet(t, "")
	f.Bridge()
	begin(t, open(t, f), f.Hosts["a"], creation("op", blank, "a"))
	require.Equal(t, []string{f.Address(100)}, addressesOn(f.Hosts["a"]))
}
