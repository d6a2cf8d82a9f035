//go:build linux

package qemu

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/host/image"
	"drover/internal/host/process"
	"drover/internal/testenv"
)

func TestConfinedAndAdopted(t *testing.T) {
	t.Parallel()
	config := deepConfig(t)
	vm := handle(t, config)
	requireStatus(t, vm, Off)

	// The first agent dies right after spawning QEMU, and the next one is asked several times.
	spawned, err := vm.launch(bare)
	require.NoError(t, err)
	vm = handle(t, config)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { assert.NoError(t, vm.Start(t.Context(), bare)) })
	}
	group.Wait()
	require.Equal(t, spawned.Pid(), vm.Pid())

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", vm.Pid()))
	require.NoError(t, err)
	for _, want := range []string{fmt.Sprintf("Uid:\t%d\t", process.UID("qemu "+testID)), "Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"} {
		assert.Contains(t, string(status), want)
	}

	// An operator holds the public socket and pauses the guest.
	until := waiting(t, vm)
	require.NoError(t, withQMP(t.Context(), vm.QMPPath(), longEnough, func(operator *qmp) error {
		requireStatus(t, vm, Running)
		require.NoError(t, operator.call("stop", nil, nil))
		until(Paused)
		requireStatus(t, vm, Paused)
		return nil
	}))
	require.NoError(t, vm.Resume(t.Context()))
	requireStatus(t, vm, Running)

	require.ErrorContains(t, vm.Remove(), "while its QEMU")
	until = waiting(t, vm)
	require.NoError(t, spawned.Signal(syscall.SIGKILL))
	until(Off)
	require.NoError(t, vm.Remove())
	require.NoError(t, vm.Remove())
	requireNoFiles(t, config)
}

func TestDeadMonitor(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*VM) error{
		"socket removed":        func(vm *VM) error { return os.Remove(vm.QMPPath()) },
		"run directory removed": func(vm *VM) error { return os.RemoveAll(vm.host.config.RunDir) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := deepConfig(t)
			vm := handle(t, config)
			require.NoError(t, vm.Start(t.Context(), bare))
			pid := vm.Pid()
			require.NoError(t, damage(vm))

			vm = handle(t, config)
			_, err := vm.Status(t.Context())
			require.ErrorContains(t, err, "qemu not responding on "+vm.QMPPath()+": ")
			require.ErrorIs(t, vm.Start(t.Context(), bare), ErrNotResponding)
			require.Equal(t, pid, vm.Pid())
			require.NoError(t, vm.Shutdown(t.Context(), 100*time.Millisecond))
			requireStatus(t, vm, Off)
		})
	}
}

func TestStatusIsTrueWhileQEMUQuits(t *testing.T) {
	t.Parallel()
	vm := handle(t, deepConfig(t))
	for range 10 {
		require.NoError(t, vm.Start(t.Context(), bare))
		var watcher sync.WaitGroup
		watcher.Go(func() {
			status, err := Running, error(nil)
			for status == Running {
				status, err = vm.Status(t.Context())
			}
			assert.NoError(t, err)
			assert.Equal(t, Off, status)
		})
		require.NoError(t, vm.Shutdown(t.Context(), 0))
		watcher.Wait()
	}
}

func TestHungQEMU(t *testing.T) {
	t.Parallel()
	vm := handle(t, deepConfig(t))
	require.NoError(t, vm.Start(t.Context(), bare))
	require.NoError(t, syscall.Kill(vm.Pid(), syscall.SIGSTOP))
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := vm.Status(ctx)
		return err != nil && assert.ErrorIs(t, err, ErrNotResponding)
	}, longEnough, time.Millisecond)
	require.NoError(t, syscall.Kill(vm.Pid(), syscall.SIGCONT))
	requireStatus(t, vm, Running)
}

func TestFailedStartQuotesQEMU(t *testing.T) {
	t.Parallel()
	config := deepConfig(t)
	vm := handle(t, config)
	require.ErrorContains(t, vm.Start(t.Context(), Spec{MemoryMiB: 32, CPUs: 999}), "Invalid SMP CPUs 999")
	require.ErrorContains(t, vm.Start(t.Context(), Spec{MemoryMiB: 32, CPUs: 1, Disks: []Disk{{Dev: "vda,x=y"}}}), "must be named")
	requireStatus(t, vm, Off)
	require.NoError(t, vm.Remove())
	requireNoFiles(t, config)
}

func TestAnotherVMsSocketsAreLeftAlone(t *testing.T) {
	t.Parallel()
	vm := handle(t, deepConfig(t))
	require.NoError(t, vm.Start(t.Context(), bare))
	namesake := vm.host.VM("otherid0", vm.name)
	require.ErrorIs(t, namesake.Start(t.Context(), bare), syscall.EADDRINUSE)
	require.NoError(t, namesake.Remove())
	require.Error(t, vm.host.VM("", "nameless").Remove())
	requireStatus(t, vm, Running)
}

func TestLargestVMStartsAndKeepsItsDisksToItself(t *testing.T) {
	t.Parallel()
	vm, ns := handle(t, deepConfig(t)), testenv.Namespace(t, t.TempDir(), "vpc")
	dir := t.TempDir()
	open := func(dev string) Disk {
		file, err := os.OpenFile(dir+"/"+dev, os.O_RDWR|os.O_CREATE, 0o600)
		require.NoError(t, err)
		t.Cleanup(func() { _ = file.Close() })
		require.NoError(t, file.Truncate(1<<20))
		return Disk{dev, image.Chain{{File: file, Format: image.Raw}}}
	}
	spec := bare
	for index := range MaxNICs {
		spec.NICs = append(spec.NICs, newNIC(t, ns, tapID(index), byte(index)))
	}
	for letter := 'a'; letter <= 'z'; letter++ {
		spec.Disks = append(spec.Disks, open("vd"+string(letter)), open("sd"+string(letter)))
	}
	require.NoError(t, vm.Start(t.Context(), spec))
	requireStatus(t, vm, Running)

	rival := handle(t, deepConfig(t))
	assert.ErrorContains(t, rival.Start(t.Context(), Spec{MemoryMiB: 32, CPUs: 1, Disks: []Disk{open("vda")}}), `"write" lock`)
}

func TestUEFIKeepsItsPairAndVariables(t *testing.T) {
	t.Parallel()
	config, dir := deepConfig(t), t.TempDir()
	config.OVMFCode, config.OVMFVars = dir+"/OVMF_CODE.fd", dir+"/OVMF_VARS.fd"
	vm := handle(t, config)
	require.ErrorContains(t, vm.host.Usable(true), "install ovmf")

	// Firmware that only halts, under the names of the larger build.
	template := make([]byte, 64<<10)
	require.NoError(t, os.WriteFile(dir+"/OVMF_CODE_4M.fd", bytes.Repeat([]byte{0xf4}, 128<<10), 0o600))
	require.NoError(t, os.WriteFile(dir+"/OVMF_VARS_4M.fd", template, 0o600))
	spec := Spec{MemoryMiB: 32, CPUs: 1, UEFI: true}
	require.NoError(t, vm.Start(t.Context(), spec))
	require.NoError(t, vm.Kill(t.Context()))

	changed := bytes.Repeat([]byte{1}, len(template))
	require.NoError(t, os.WriteFile(vm.varsLink(), changed, 0o600))
	require.NoError(t, os.WriteFile(config.OVMFCode, []byte("not firmware"), 0o600))
	require.NoError(t, os.WriteFile(config.OVMFVars, nil, 0o600))
	require.NoError(t, os.RemoveAll(config.UEFIVarsDir)) // as a reboot would
	require.NoError(t, vm.Start(t.Context(), spec))
	require.NoError(t, vm.Kill(t.Context()))
	vars, err := os.ReadFile(vm.varsLink())
	require.NoError(t, err)
	assert.True(t, bytes.Equal(changed, vars))

	require.NoError(t, os.Remove(dir+"/OVMF_CODE_4M.fd"))
	require.ErrorContains(t, vm.Start(t.Context(), spec), "OVMF_CODE_4M.fd is gone")
	require.NoError(t, vm.Remove())
	requireNoFiles(t, config)
}

func TestTrimLogKeepsTheEnd(t *testing.T) {
	t.Parallel()
	vm := handle(t, deepConfig(t))
	require.NoError(t, os.MkdirAll(vm.Dir(), 0o700))
	tail := bytes.Repeat([]byte("n"), MaxLogBytes)
	require.NoError(t, os.WriteFile(vm.serialLogPath(), append(bytes.Repeat([]byte("o"), 4*MaxLogBytes), tail...), 0o600))
	for _, shrink := range []func() error{vm.host.TrimLogs, vm.compactSerialLog} {
		require.NoError(t, shrink())
		log, err := vm.SerialLog()
		require.NoError(t, err)
		assert.True(t, bytes.Equal(tail, log))
		var stat syscall.Stat_t
		require.NoError(t, syscall.Stat(vm.serialLogPath(), &stat))
		assert.Less(t, stat.Blocks*512, int64(2*MaxLogBytes))
	}
}

func BenchmarkStart(b *testing.B) {
	vm := handle(b, deepConfig(b))
	for b.Loop() {
		require.NoError(b, vm.Start(b.Context(), bare))
		b.StopTimer()
		require.NoError(b, vm.Kill(b.Context()))
		b.StartTimer()
	}
}
