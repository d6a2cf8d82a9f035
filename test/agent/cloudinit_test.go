package agent

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/internal/wait"
	"drover/test/rig"
)

// awaitCloudInit returns cloud-init's own verdict. An emulated Debian can take longer than the rig's patience.
func awaitCloudInit(t *testing.T, h *rig.Host, vm host.Ref) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	for {
		result, err := h.Exec(ctx, vm, host.ExecRequest{Argv: []string{"cat", "/run/cloud-init/result.json"}})
		if err == nil && result.ExitCode == 0 {
			return result.Stdout
		}
		if wait.Sleep(ctx, 3*time.Second) != nil {
			log, _ := h.SerialLog(h.Context(), vm) // it only adds to the failure
			t.Fatalf("cloud-init did not finish: %+v, %v; the serial log ends:\n%s", result, err, log[max(0, len(log)-6000):])
		}
	}
}

func newSSHKey(t *testing.T) string {
	t.Helper()
	public, _, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	return "ssh-ed25519 " + base64.StdEncoding.EncodeToString(append([]byte("\x00\x00\x00\x0bssh-ed25519\x00\x00\x00\x20"), public...))
}

// One disk is booted by BIOS, and then by UEFI as a new VM of the same name.
func TestStockCloudInitAppliesEachCreationsMetadata(t *testing.T) {
	testenv.Full(t)
	t.Parallel()
	image := testenv.DebianGuest(t)
	h := rig.StartHost(t, "")
	h.Network("a")
	disk := h.CopyDisk(image, "web")

	applied := ""
	for _, life := range []struct{ firmware, ip string }{{"bios", "10.20.1.10"}, {"uefi", "10.20.1.11"}} {
		key, hash := newSSHKey(t), "$6$"+life.firmware+"$"+strings.Repeat("x", 86)
		vm := rig.Make(h, h.VMs(), withUserData(host.VMRequest{
			Name: "web", Memory: 1024, UEFI: life.firmware == "uefi",
			Interfaces: []host.Interface{{Subnet: "sn-a", IP: life.ip, Primary: true}},
			Storage:    []host.Disk{{Dev: "vda", Path: disk}},
			Metadata:   host.Metadata{SSHKey: key, Password: hash},
		}, "#cloud-config\nruncmd:\n- echo "+life.firmware+" >>/root/applied\n"))
		verdict := awaitCloudInit(t, h, vm.Ref())
		require.Contains(t, verdict, "169.254.169.254")
		require.Contains(t, verdict, `"errors": []`)

		applied += life.firmware + "\n"
		require.Equal(t, applied, h.InGuest("web", "cat /root/applied"))
		require.Equal(t, life.firmware+"\n", h.InGuest("web", "[ -d /sys/firmware/efi ] && echo uefi || echo bios"))
		require.Equal(t, "web\n", h.InGuest("web", "hostname"))
		require.Equal(t, vm.InstanceID+"\n", h.InGuest("web", "cloud-init query instance-id"))
		require.Contains(t, h.InGuest("web", "ip address"), life.ip+"/24")
		require.Contains(t, h.InGuest("web", "cat ~syonad/.ssh/authorized_keys"), key)
		require.Contains(t, h.InGuest("web", "getent shadow syonad"), "syonad:"+hash+":")
		require.NotContains(t, h.Log(), hash)
		rig.Unmake(h, h.VMs(), "web")
	}
}
