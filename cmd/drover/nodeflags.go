package main

import (
	"strings"

	"github.com/spf13/pflag"

	"drover/internal/node"
)

// addNodeFlags defines the flags about what runs in guests. Call the result once they are parsed.
func addNodeFlags(flags *pflag.FlagSet) func() (node.Config, error) {
	const variables = "$DROVER_NODE_NAME, $DROVER_MACHINE_ID, $DROVER_CLUSTER and $KUBECONFIG"
	config := node.DefaultConfig()
	flags.StringVar(&config.BootstrapPath, "bootstrap-path", config.BootstrapPath,
		"path in the guest that the bootstrap blob is written to")
	hook := flags.String("bootstrap-exec", strings.Join(config.BootstrapExec, ","),
		"comma-separated command that runs the blob; the path is added as its last argument")
	encoding := flags.String("bootstrap-encoding", string(config.BootstrapEncoding),
		"what the file holds: raw, or base64 for a hook that decodes it")
	flags.StringVar(&config.ReadyCommand, "ready-command", "",
		"sh snippet repeated in the guest until it exits 0; gets "+variables+" (default: kubectl says the node is Ready)")
	flags.StringVar(&config.DrainCommand, "drain-command", "",
		"sh snippet that empties the node and exits 0; gets $DROVER_GRACE_SECONDS, "+variables+" (default: evict with kubectl)")
	flags.StringVar(&config.ResetCommand, "reset-command", "",
		"sh snippet that takes a drained guest out of its cluster; gets "+variables+" (default: kubeadm reset, if there is a kubeadm)")
	flags.StringVar(&config.NodeNameCommand, "node-name-command", "",
		"sh snippet that prints the node's name; gets $DROVER_MACHINE_ID, $DROVER_CLUSTER and $KUBECONFIG (default: the host name in lower case)")
	flags.StringVar(&config.Kubeconfig, "guest-kubeconfig", "",
		"kubeconfig in the guest (default: /root/.kube/config, or else the kubelet's)")

	return func() (node.Config, error) {
		config.BootstrapExec, config.BootstrapEncoding = commaItems(*hook), node.Encoding(strings.ToLower(strings.TrimSpace(*encoding)))
		return config, config.Validate()
	}
}
