// Package identity has the commands that take a Linux guest's identity away before it is saved, and give each clone its own.
package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	_ "embed"
	"encoding/pem"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"drover/internal/guest/dhcp"
)

var (
	//go:embed strip.sh
	stripScript string
	//go:embed assign.sh
	assignScript string
)

// EndMark goes to the serial port, if the guest has one, as a Command ends. Watching for it spares the guest
// the questions about whether it has, which under emulation slow it down.
const EndMark = "drover: script ended"

func shell(script string, args ...string) []string {
	return append([]string{"/bin/sh", "-c", `trap 'echo "` + EndMark + `" 2>/dev/null >/dev/ttyS0 || true' EXIT` + "\n" + script}, args...)
}

// Command is to be run as root in the guest. Its Stdin is secret.
type Command struct {
	Argv  []string
	Stdin []byte
}

// Strip waits for the boot to end, and leaves the guest ready to be saved.
func Strip() Command {
	return Command{shell(stripScript, "drover-strip"), reseedProgram()}
}

// Clone is what a restored guest is to become.
type Clone struct {
	Name, InstanceID string
	// Leases has one for each NIC, all of which have just been plugged in.
	Leases []dhcp.Lease
	// GrowRoot says that the disk will be enlarged once the command has ended.
	GrowRoot bool
}

// Assign holds the present time, so run it at once. The host key is made here, which is quicker than in the guest
// and needs nothing of it.
func Assign(c Clone) (Command, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return Command{}, err
	}
	publicKey, err := ssh.NewPublicKey(public)
	if err != nil {
		return Command{}, err
	}
	privateKey, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return Command{}, err
	}
	disk := "keep"
	if c.GrowRoot {
		disk = "grow"
	}
	hostName, _, _ := strings.Cut(c.Name, ".")
	argv := shell(assignScript, "drover-assign", strconv.FormatInt(time.Now().Unix(), 10), hostName, c.InstanceID, disk, resolvConf(c.Leases))
	for _, lease := range c.Leases {
		argv = append(argv, lease.MAC, lease.IP.String(), ipCommands(lease))
	}
	entropy, machineID := random(32), random(16)
	return Command{argv, fmt.Appendf(nil, "%x\n%x\n%s%s", entropy, machineID, ssh.MarshalAuthorizedKey(publicKey), pem.EncodeToMemory(privateKey))}, nil
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}
