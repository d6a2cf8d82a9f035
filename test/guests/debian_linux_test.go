package guests

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
)

func TestDebianGuestAppliesUserData(t *testing.T) {
	testenv.Full(t)
	image := testenv.DebianGuest(t)
	for name, firmware := range map[string]string{"BIOS": "", "UEFI": "-bios OVMF.fd"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			seed := seedDisk(t, map[string]string{
				"meta-data":      "instance-id: one\nlocal-hostname: seeded\n",
				"network-config": "config: disabled\n",
				"user-data":      "#cloud-config\nssh_genkeytypes: [ed25519]\nruncmd: ['echo applied >/root/proof']\n",
			})
			m := boot(t, nil, image, firmware+` -M q35 -m 1024 -device virtio-rng-pci
				-device virtio-blk-pci,drive=disk,bootindex=0 -drive if=virtio,format=raw,readonly=on,file=`+seed)

			m.awaitFile("/run/cloud-init/result.json")
			assert.Contains(t, m.sh("cat /run/cloud-init/result.json"), `"errors": []`)
			assert.Equal(t, "seeded\napplied", m.sh("hostname; cat /root/proof"))
			assert.Equal(t, name, m.sh("[ -d /sys/firmware/efi ] && echo UEFI || echo BIOS"))
		})
	}
}

// seedDisk returns a NoCloud disk that holds files.
func seedDisk(t *testing.T, files map[string]string) string {
	testenv.Programs(t, "mkfs.vfat", "mcopy")
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	cmd := exec.Command("sh", "-ec", "mkfs.vfat -n CIDATA -C .seed 1024; mcopy -i .seed * ::")
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return filepath.Join(dir, ".seed")
}
