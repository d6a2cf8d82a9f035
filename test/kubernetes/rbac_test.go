//go:build linux

package kubernetes

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/test/rig"
)

func TestShippedCredentialMayDoLittleElse(t *testing.T) {
	slow(t)
	const ip = "10.76.0.1"
	output, err := new(cluster).try("ip", "address", "replace", ip+"/32", "dev", "lo")
	require.NoError(t, err, output)
	c := startCluster(t, ip)
	kubeconfig := rig.WriteFile(t, "kubeconfig", c.leastPrivilege(t))
	c.kubectl(t, "apply", "-f", "testdata/nodes.yaml")
	asGuest := func(command string) error {
		_, err := c.try(append([]string{"kubectl", "--kubeconfig", kubeconfig}, strings.Fields(command)...)...)
		return err
	}
	eventually(t, "the policy to take effect", func() error {
		if asGuest("label node worker a=b --dry-run=server") == nil {
			return errors.New("a label is allowed")
		}
		return nil
	})

	for command, refusal := range map[string]string{
		"get secrets":                             "cannot list",
		"get nodes":                               "cannot list",
		"delete pod any":                          "cannot delete",
		"run any --image any":                     "cannot create",
		"label node worker a=b":                   "may only cordon and uncordon",
		"annotate node worker a=b":                "may only cordon and uncordon",
		"taint node worker dedicated:NoSchedule-": "may only cordon and uncordon",
		"delete node worker --wait=false":         "may only delete a cordoned node",
		"delete node control-plane --wait=false":  "may not touch a control-plane node",

		`patch node control-plane -p {"spec":{"unschedulable":true}}`: "may not touch a control-plane node",
	} {
		assert.ErrorContains(t, asGuest(command), refusal, command)
	}
	for _, command := range []string{"get pods -A", "cordon worker", "uncordon worker", "cordon worker", "delete node worker --wait=false"} {
		assert.NoError(t, asGuest(command))
	}
}
