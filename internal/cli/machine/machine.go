// Package machine is `drover machine`, a client of a provider.
package machine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/cli"
	"drover/internal/cli/remote"
	"drover/internal/cli/ui"
)

const (
	speculative = capacity.MachineState_MACHINE_STATE_SPECULATIVE
	creating    = capacity.MachineState_MACHINE_STATE_CREATING
	idle        = capacity.MachineState_MACHINE_STATE_IDLE
	configuring = capacity.MachineState_MACHINE_STATE_CONFIGURING
	configured  = capacity.MachineState_MACHINE_STATE_CONFIGURED
	draining    = capacity.MachineState_MACHINE_STATE_DRAINING
	deleting    = capacity.MachineState_MACHINE_STATE_DELETING
	failed      = capacity.MachineState_MACHINE_STATE_FAILED
	withdrawn   = capacity.MachineState_MACHINE_STATE_UNSPECIFIED

	exampleID = "proxmox/OnDemand/pve.large/pve1/000"
)

// commands is what the subcommands share. The clients are set while one runs.
type commands struct {
	target   remote.Provider
	format   ui.Format
	provider capacity.CapacityProviderClient
	operator operator.OperatorClient
}

// NewCommand returns `drover machine`.
func NewCommand() *cobra.Command {
	c := &commands{}
	cmd := &cobra.Command{
		Use: "machine", Aliases: []string{"machines"}, Short: "Look at and act on a provider's machines",
		Example: "  drover machine list --state failed\n  drover machine history " + exampleID,
	}
	c.target.Register(cmd.PersistentFlags())
	c.format.Register(cmd)
	cmd.AddCommand(c.list(), c.get(), c.history(), c.watch(), c.create(), c.configure(), c.drain(), c.delete(), c.recycle())
	return cmd
}

func (c *commands) connected(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		conn, err := c.target.Dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		c.provider, c.operator = capacity.NewCapacityProviderClient(conn), operator.NewOperatorClient(conn)
		return run(cmd, args)
	}
}

// ids completes a command's one argument with the machines in some states, or in any.
func (c *commands) ids(states ...capacity.MachineState) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (ids []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		if len(args) > 0 || cli.ReadEnvironment(cmd) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		_ = c.connected(func(*cobra.Command, []string) error { // a failure offers nothing
			list, err := c.provider.List(ctx, &capacity.ListFilter{States: states})
			for _, m := range list.GetMachines() {
				if strings.HasPrefix(m.GetId(), typed) {
					ids = append(ids, cli.Printable(m.GetId()))
				}
			}
			return err
		})(cmd, args)
		slices.Sort(ids)
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
}

// wire encodes a message under the field names of its .proto.
type wire struct{ proto.Message }

func (w wire) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(w.Message)
}

func wires[M proto.Message](messages []M) []wire {
	all := make([]wire, len(messages))
	for i, message := range messages {
		all[i] = wire{message}
	}
	return all
}
