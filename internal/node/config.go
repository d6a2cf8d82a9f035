package node

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
)

// Encoding is the form in which the hook finds the blob.
type Encoding string

const (
	// EncodingRaw is the blob byte for byte.
	EncodingRaw Encoding = "raw"
	// EncodingBase64 is one line of base64 text.
	EncodingBase64 Encoding = "base64"
)

// maxSettingBytes keeps all settings, escaped, within one request to a guest.
const maxSettingBytes = 8 << 10

// Config says how guests become nodes and stop being nodes.
type Config struct {
	// BootstrapPath is where the blob is put. The hook is BootstrapExec followed by that path.
	BootstrapPath     string
	BootstrapExec     []string
	BootstrapEncoding Encoding

	// Each command is a sh snippet that replaces a built-in step. Empty keeps the built-in one.
	ReadyCommand    string
	DrainCommand    string
	ResetCommand    string
	NodeNameCommand string
	// Kubeconfig is a path in the guest. Empty means kubectl's own, or else the kubelet's.
	Kubeconfig string

	// DrainPatience is how long past the grace period the built-in drain goes on while no pod leaves.
	DrainPatience time.Duration
}

// DefaultConfig suits a stock kubeadm template.
func DefaultConfig() Config {
	return Config{
		BootstrapPath:     "/run/bigfleet-bootstrap",
		BootstrapExec:     []string{"/bin/sh"},
		BootstrapEncoding: EncodingRaw,
		DrainPatience:     time.Minute,
	}
}

// Validate names the flag of the first setting that cannot work.
func (c Config) Validate() error {
	text := strings.Join(slices.Concat(c.BootstrapExec, []string{
		c.BootstrapPath, c.ReadyCommand, c.DrainCommand, c.ResetCommand, c.NodeNameCommand, c.Kubeconfig,
	}), "")
	switch {
	case !isFilePath(c.BootstrapPath):
		return fmt.Errorf("--bootstrap-path %q must be the absolute path of a file in the guest", c.BootstrapPath)
	case len(c.BootstrapExec) == 0 || c.BootstrapExec[0] == "":
		return errors.New("--bootstrap-exec must begin with a program, such as /bin/sh")
	case c.BootstrapEncoding != EncodingRaw && c.BootstrapEncoding != EncodingBase64:
		return fmt.Errorf("--bootstrap-encoding %q must be %s or %s", c.BootstrapEncoding, EncodingRaw, EncodingBase64)
	case c.Kubeconfig != "" && !isFilePath(c.Kubeconfig):
		return fmt.Errorf("--guest-kubeconfig %q must be the absolute path of a file in the guest", c.Kubeconfig)
	case strings.ContainsRune(text, 0):
		return errors.New("the guest commands and paths must not hold a NUL byte")
	case len(text) > maxSettingBytes:
		return fmt.Errorf("the guest commands and paths come to %d bytes, and the limit is %d: put long scripts in the template",
			len(text), maxSettingBytes)
	}
	return nil
}

func isFilePath(name string) bool {
	return path.IsAbs(name) && !strings.HasSuffix(name, "/") && path.Clean(name) != "/"
}
