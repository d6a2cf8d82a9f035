package agent

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

// warmHost has the image "base", and the warm image "warm" of it.
type warmHost struct {
	*rig.Host
	shape host.WarmImageRequest
}

func startWarmHost(t *testing.T, image string, memory int, uefi bool) warmHost {
	t.Helper()
	h := warmHost{rig.StartHost(t, ""), host.WarmImageRequest{Name: "warm", Image: "base", Memory: memory, UEFI: uefi}}
	h.Network("a")
	rig.Make(h.Host, h.Images(), host.ImageRequest{Name: "base", Source: h.CopyDisk(image, "base")})
	_, err := h.WarmImages().Create(h.Context(), h.shape)
	require.NoError(t, err)
	return h
}

func (h warmHost) awaitWarm() host.WarmImage {
	h.T.Helper()
	ctx, cancel := context.WithTimeout(h.T.Context(), 16*time.Minute)
	defer cancel()
	warm, err := h.WarmImages().Wait(ctx, host.Ref{Name: "warm"}, host.Running)
	require.NoError(h.T, err)
	return warm
}

func (h warmHost) request(name string, sizeGiB int) host.VMRequest {
	return host.VMRequest{
		Name: name, Memory: h.shape.Memory, UEFI: h.shape.UEFI,
		Interfaces: []host.Interface{{Subnet: "sn-a", Primary: true}},
		Storage:    []host.Disk{{Dev: "vda", Image: "base", SizeGiB: sizeGiB}},
	}
}

func (h warmHost) clone(name string, sizeGiB int) host.VM {
	h.T.Helper()
	began := time.Now()
	vm := rig.Make(h.Host, h.VMs(), h.request(name, sizeGiB))
	require.Empty(h.T, vm.ColdBecause)
	require.Equal(h.T, "warm", vm.WarmImage)
	h.T.Logf("%s ran after %s: %s", name, time.Since(began), h.AwaitLog(`msg=restored kind=vm name=` + name + ` \S+ (.*)`)[1])
	return vm
}

func (h warmHost) destroy(name string) {
	h.T.Helper()
	_, err := h.DestroyVM(h.Context(), host.Ref{Name: name})
	require.NoError(h.T, err)
	rig.Await(h.Host, h.VMs(), name, host.Deleted)
}

func (h warmHost) statePath(name string) string {
	h.T.Helper()
	paths, err := filepath.Glob(h.Path("data/warm/*/*", name))
	require.NoError(h.T, err)
	require.Len(h.T, paths, 1)
	return paths[0]
}

type guestIdentity struct{ machineID, hostKey, bootID, random string }

// identity asks once only, since a clone that is running has all of it already.
func (h warmHost) identity(vm host.VM) guestIdentity {
	t := h.T
	t.Helper()
	before := time.Now().Unix()
	result := h.TryInGuest(vm.Name, `set -e; head -c16 /dev/urandom | base64; date +%s; hostname; grep -q `+vm.Interfaces[0].IP+` /proc/net/fib_trie
cat /sys/class/net/eth0/address /etc/machine-id /proc/sys/kernel/random/boot_id /etc/ssh/ssh_host_ed25519_key.pub /etc/ssh/ssh_host_ed25519_key`)
	require.Zero(t, result.ExitCode, result.Stderr)
	lines := strings.SplitN(result.Stdout, "\n", 8)
	clock, err := strconv.ParseInt(lines[1], 10, 64)
	require.NoError(t, err)
	assert.WithinRange(t, time.Unix(clock, 0), time.Unix(before-3, 0), time.Now().Add(2*time.Second))
	assert.Equal(t, vm.Name, lines[2])
	assert.Equal(t, vm.Interfaces[0].MAC, lines[3])
	assert.Regexp(t, `^[0-9a-f]{32}$`, lines[4])
	key, err := ssh.ParsePrivateKey([]byte(lines[7]))
	require.NoError(t, err)
	assert.Equal(t, lines[6]+"\n", string(ssh.MarshalAuthorizedKey(key.PublicKey())))
	return guestIdentity{machineID: lines[4], bootID: lines[5], hostKey: lines[6], random: lines[0]}
}

func (h warmHost) requireDistinct(a, b host.VM) guestIdentity {
	t := h.T
	t.Helper()
	first, second := h.identity(a), h.identity(b)
	require.NotEqual(t, a.Interfaces[0].MAC, b.Interfaces[0].MAC)
	require.NotEqual(t, a.Interfaces[0].IP, b.Interfaces[0].IP)
	require.NotEqual(t, first.machineID, second.machineID)
	require.NotEqual(t, first.hostKey, second.hostKey)
	require.NotEqual(t, first.random, second.random)
	h.InGuest(a.Name, "ping -c1 -W2 "+b.Interfaces[0].IP)
	return first
}

func (h warmHost) requireKeptOverABoot(vm host.VM, was guestIdentity) {
	h.T.Helper()
	h.InGuest(vm.Name, "grep -q "+vm.Interfaces[0].IP+" /proc/net/fib_trie && [ $(hostname) = "+vm.Name+" ]")
	now := h.identity(vm)
	require.NotEqual(h.T, was.bootID, now.bootID)
	require.Equal(h.T, was.machineID, now.machineID)
	require.Equal(h.T, was.hostKey, now.hostKey)
}

// requireMemorySealed tries what a QEMU that its guest has taken over could.
func (h warmHost) requireMemorySealed(vm string) {
	t := h.T
	t.Helper()
	pid := h.ChildrenLike("guest=" + vm + " ")[0]
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	require.NotRegexp(t, `Uid:\s+0\s`, string(status))
	require.Regexp(t, `Seccomp:\s+2`, string(status))
	path := strings.Fields(h.Sh(fmt.Sprintf("find /proc/%d/fd -lname '/memfd:drover-warm*'", pid)))[0]
	memory, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer memory.Close()
	_, err = memory.WriteAt([]byte{1}, 0)
	require.ErrorIs(t, err, syscall.EPERM)
	require.ErrorIs(t, memory.Truncate(0), syscall.EPERM)
}

func TestWarmClonesHaveTheirOwnIdentity(t *testing.T) {
	t.Parallel()
	h := startWarmHost(t, testenv.TinyGuest(t), 256, false)
	rig.Eventually(t, "the template to boot", func() (bool, string) { return h.ChildrenLike("guest=_warm-") != nil, h.Log() })
	h.Start()
	h.awaitWarm()
	require.Empty(t, h.ChildrenLike("guest=_warm-"))
	time.Sleep(4 * time.Second) // a clock that was not set is now visibly behind

	one := h.clone("one", 0)

	// The agent dies with the second clone's QEMU started, and stopped so that it cannot have its identity.
	_, err := h.VMs().Create(h.Context(), h.request("two", 2))
	require.NoError(t, err)
	var halfMade []int
	rig.Eventually(t, "the second clone", func() (bool, string) {
		halfMade = h.ChildrenLike("guest=two ")
		return halfMade != nil, h.Log()
	})
	require.NoError(t, syscall.Kill(halfMade[0], syscall.SIGSTOP))
	h.Kill()
	finished := strings.Contains(h.Log(), "msg=restored kind=vm name=two")
	if finished { // this test was too slow
		require.NoError(t, syscall.Kill(halfMade[0], syscall.SIGCONT))
	}
	h.Start()
	two := rig.Await(h.Host, h.VMs(), "two", host.Running)
	require.Equal(t, "warm", two.WarmImage, two.ColdBecause)
	if !finished {
		require.NotEqual(t, halfMade, h.ChildrenLike("guest=two "))
	}

	first := h.requireDistinct(one, two)
	h.InGuest("two", fmt.Sprintf("grep -x %d /sys/block/vda/size", 2<<30/512))
	h.requireMemorySealed("one")

	_, err = h.WarmImages().Delete(h.Context(), host.Ref{Name: "warm"})
	require.Equal(t, http.StatusConflict, host.StatusOf(err), err)
	h.destroy("two")
	h.PowerOff()
	h.Start()
	h.requireKeptOverABoot(rig.Await(h.Host, h.VMs(), "one", host.Running), first)

	h.destroy("one")
	_, err = h.Images().Delete(h.Context(), host.Ref{Name: "base"})
	require.ErrorContains(t, err, `warm-image "warm" must be deleted`)
	rig.Unmake(h.Host, h.WarmImages(), "warm")
	rig.Unmake(h.Host, h.Images(), "base")
	rig.Unmake(h.Host, h.Subnets(), "sn-a")
	rig.Unmake(h.Host, h.VPCs(), "vp-a")
	requireNothingLeft(t, h.Host)
	require.Empty(t, h.Sh(fmt.Sprintf("find /proc/%d/fd -lname '/memfd:*' 2>/dev/null || true", h.Pid())))
}

func TestWhatCannotBeRestoredBootsColdAndSaysWhy(t *testing.T) {
	t.Parallel()
	h := startWarmHost(t, testenv.TinyGuest(t), 256, false)
	h.awaitWarm()
	_, err := h.WarmImages().Create(h.Context(), host.WarmImageRequest{Name: "twin", Image: "base", Memory: 256})
	require.ErrorContains(t, err, "same image and shape")

	for why, change := range map[string]func(*host.VMRequest){
		"^$":            func(r *host.VMRequest) { r.Warm = new(false) },
		"user-data":     func(r *host.VMRequest) { *r = withUserData(*r, "#!/bin/sh") },
		"SSH key":       func(r *host.VMRequest) { r.Metadata.SSHKey = newSSHKey(t) },
		"one disk":      func(r *host.VMRequest) { r.Storage = append(r.Storage, host.Disk{Dev: "vdb", SizeGiB: 1}) },
		"no warm image": func(r *host.VMRequest) { r.Memory, r.Warm = 128, new(true) },
	} {
		request := h.request("unfit", 0)
		change(&request)
		vm, err := h.VMs().Create(h.Context(), request)
		require.NoError(t, err)
		require.Empty(t, vm.WarmImage)
		require.Regexp(t, why, vm.ColdBecause)
		h.destroy("unfit")
	}

	requireFullDiskSparesTheState(h)

	require.NoError(t, os.Truncate(h.statePath("disk.qcow2"), 4096))
	vm := rig.Make(h.Host, h.VMs(), h.request("fallen", 0))
	require.Empty(t, vm.WarmImage)
	require.Contains(t, vm.ColdBecause, "disk.qcow2 is damaged")
	h.AwaitLog(`msg="booting cold" kind=vm name=fallen .*is damaged`)
	h.InGuest("fallen", "[ $(hostname) = fallen ] && [ ! -e /etc/machine-id ]")
	require.Contains(t, h.awaitWarm().RemadeBecause, "is damaged")
	h.clone("mended", 0)

	manifest := h.statePath("state.json")
	h.Sh("sed -i s/tcg/kvm/ " + manifest)
	h.Start()
	h.AwaitLog(`is made again.*saved under kvm`)
	h.InGuest("mended", "true")
	h.destroy("mended")
	rig.Unmake(h.Host, h.WarmImages(), "warm")
	require.Empty(t, h.ChildrenLike("guest=_warm-"))
}

func requireFullDiskSparesTheState(h warmHost) {
	t := h.T
	require.NoError(t, syscall.Mount("tmpfs", h.Path("data/vms"), "tmpfs", 0, "size=4k,mode=0700"))
	defer func() { require.NoError(t, syscall.Unmount(h.Path("data/vms"), syscall.MNT_DETACH)) }()
	vm, err := h.VMs().Create(h.Context(), h.request("cramped", 0))
	require.NoError(t, err)
	_, err = h.VMs().Wait(h.Context(), vm.Ref(), host.Running)
	require.ErrorContains(t, err, "space left on device")
	h.destroy("cramped")
	require.Empty(t, h.awaitWarm().RemadeBecause)
}

func TestWarmClonesOfDebian(t *testing.T) {
	testenv.Full(t)
	t.Parallel()
	for firmware, uefi := range map[string]bool{"bios": false, "uefi": true} {
		t.Run(firmware, func(t *testing.T) {
			t.Parallel()
			h := startWarmHost(t, testenv.DebianGuest(t), 1024, uefi)
			h.awaitWarm()
			one := h.clone("one", 20)
			two := h.clone("two", 0)
			first := h.requireDistinct(one, two)
			require.Contains(t, h.InGuest("one", "ip route"), "default via 10.20.1.1")
			h.InGuest("one", "df -BG --output=size / | grep 20G")
			require.Contains(t, h.InGuest("two", "ssh-keyscan -t ed25519 "+one.Interfaces[0].IP+" | grep ed25519"), first.hostKey)
			h.InGuest("one", "logger from-the-clone && journalctl | grep from-the-clone")
			h.destroy("two")

			_, err := h.Power(h.Context(), one.Ref(), host.Reboot, true)
			require.NoError(t, err)
			require.Contains(t, awaitCloudInit(t, h.Host, one.Ref()), `"errors": []`)
			h.requireKeptOverABoot(one, first)
		})
	}
}
