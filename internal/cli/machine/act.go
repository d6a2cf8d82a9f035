package machine

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/cli"
	"drover/internal/cli/ui"
	"drover/internal/mirror"
	"drover/internal/provider"
)

// transition takes a machine from one state, via another, to a third. Its requests carry no fencing token,
// so they move no shard's fence.
type transition struct {
	from, via, to capacity.MachineState
	// danger words what must be confirmed, with %s for the machine.
	danger string
	begin  func(cmd *cobra.Command, id string) (*capacity.TransitionAck, error)
}

func (c *commands) create() *cobra.Command {
	return c.perform(&cobra.Command{
		Use: "create ID", Short: "Make a VM for a SPECULATIVE machine", Example: "  drover machine create " + exampleID,
	}, transition{from: speculative, via: creating, to: idle, begin: func(cmd *cobra.Command, id string) (*capacity.TransitionAck, error) {
		return c.provider.Create(cmd.Context(), &capacity.CreateRequest{MachineId: id})
	}})
}

func (c *commands) configure() *cobra.Command {
	var request capacity.ConfigureRequest
	var blobFile string
	cmd := c.perform(&cobra.Command{
		Use: "configure ID --cluster CLUSTER --bootstrap-file FILE", Short: "Join an IDLE machine to a cluster",
		Example: "  drover machine configure " + exampleID + " --cluster prod --bootstrap-file join.sh",
	}, transition{from: idle, via: configuring, to: configured, begin: func(cmd *cobra.Command, id string) (_ *capacity.TransitionAck, err error) {
		if request.BootstrapBlob, err = ui.ReadFile(cmd, blobFile, provider.MaxBlobBytes); err != nil {
			return nil, err
		}
		request.MachineId = id
		return c.provider.Configure(cmd.Context(), &request)
	}})
	cmd.Flags().StringVar(&request.ClusterId, "cluster", "", "the cluster's id")
	cmd.Flags().StringVar(&blobFile, "bootstrap-file", "", "file with the bootstrap blob, or - for standard input")
	cmd.Flags().StringToStringVar(&request.ShardMetadata, "metadata", nil, "shard metadata, as key=value")
	ui.Require(cmd, "cluster", "bootstrap-file")
	return cmd
}

func (c *commands) drain() *cobra.Command {
	var grace time.Duration
	cmd := c.perform(&cobra.Command{
		Use: "drain ID", Short: "Evict a CONFIGURED machine's pods, and take it out of its cluster",
		Example: "  drover machine drain " + exampleID + " --grace 2m",
	}, transition{
		from: configured, via: draining, to: idle, danger: "drain %s, evicting its pods",
		begin: func(cmd *cobra.Command, id string) (*capacity.TransitionAck, error) {
			return c.provider.Drain(cmd.Context(), &capacity.DrainRequest{MachineId: id, GracePeriodSeconds: int64(math.Ceil(grace.Seconds()))})
		},
	})
	cmd.Flags().DurationVar(&grace, "grace", 5*time.Minute, "the grace period for its pods")
	return cmd
}

func (c *commands) delete() *cobra.Command {
	return c.perform(&cobra.Command{
		Use: "delete ID", Short: "Destroy an IDLE machine's VM", Example: "  drover machine delete " + exampleID + " --yes",
	}, transition{
		from: idle, via: deleting, to: speculative, danger: "destroy the VM of %s",
		begin: func(cmd *cobra.Command, id string) (*capacity.TransitionAck, error) {
			return c.provider.Delete(cmd.Context(), &capacity.DeleteRequest{MachineId: id})
		},
	})
}

func (c *commands) recycle() *cobra.Command {
	return c.perform(&cobra.Command{
		Use: "recycle ID", Short: "Destroy a FAILED machine's VM, whatever runs on it, and offer its slot again",
		Example: "  drover machine recycle " + exampleID,
	}, transition{
		from: failed, via: failed, to: withdrawn, danger: "destroy the VM of %s, whatever runs on it",
		begin: func(cmd *cobra.Command, id string) (*capacity.TransitionAck, error) {
			_, err := c.operator.Recycle(cmd.Context(), &operator.RecycleRequest{MachineId: id})
			return &capacity.TransitionAck{Machine: &capacity.Machine{Id: id, State: failed}}, err
		},
	})
}

func (c *commands) perform(cmd *cobra.Command, t transition) *cobra.Command {
	var (
		waiter  ui.Waiter
		consent ui.Consent
	)
	waiter.Register(cmd)
	if t.danger != "" {
		consent.Register(cmd)
	}
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), c.ids(t.from)
	cmd.RunE = c.connected(func(cmd *cobra.Command, args []string) error {
		id := args[0]
		if t.danger != "" {
			if err := c.confirm(cmd, &consent, t.danger, id); err != nil {
				return err
			}
		}
		ack, err := t.begin(cmd, id)
		if err != nil {
			return err
		}
		m := ack.GetMachine()
		err = waiter.Await(cmd, id, func(ctx context.Context) (_ ui.Progress, err error) {
			if m, err = c.provider.Get(ctx, &capacity.MachineRef{Id: id}); cli.CodeOf(err) == cli.NotFound {
				m = &capacity.Machine{Id: id, State: withdrawn}
			} else if err != nil {
				return ui.Progress{}, err
			}
			return t.judge(m)
		})
		if err != nil {
			return err
		}
		if c.format.JSON {
			return ui.JSON(cmd, wire{m})
		}
		ui.Line(cmd, "%s is %s", id, t.describe(m))
		return nil
	})
	return cmd
}

// confirm looks again after the answer: an id names a slot, which BigFleet may have put to another use meanwhile.
func (c *commands) confirm(cmd *cobra.Command, consent *ui.Consent, danger, id string) error {
	ref := &capacity.MachineRef{Id: id}
	asked, err := c.provider.Get(cmd.Context(), ref)
	if err != nil {
		return err
	}
	if err := consent.Ask(cmd, danger, id); err != nil {
		return err
	}
	now, err := c.provider.Get(cmd.Context(), ref)
	if err == nil && (now.GetState() != asked.GetState() || now.GetCluster() != asked.GetCluster() || !proto.Equal(now.GetHost(), asked.GetHost())) {
		return cli.Errorf(cli.Conflict, "nothing was changed, because something else has acted on %s meanwhile; see drover machine history %[1]s", id)
	}
	return err
}

func (t transition) judge(m *capacity.Machine) (ui.Progress, error) {
	switch state := m.GetState(); {
	case state == t.via:
		return ui.Progress{State: t.describe(m)}, nil
	case state == t.to, state == withdrawn && t.via == deleting: // a machine above its quota goes with its VM
		return ui.Progress{Finished: true}, nil
	case state == failed:
		return ui.Progress{}, fmt.Errorf("%s FAILED: %s\nIts steps: drover machine history %[1]s", m.GetId(), cli.Printable(m.GetLastError()))
	}
	return ui.Progress{}, cli.Errorf(cli.Conflict, "%s is %s, so something else has acted on it since; see drover machine history %[1]s", m.GetId(), t.describe(m))
}

func (t transition) describe(m *capacity.Machine) string {
	if t.via == failed && m.GetState() == failed {
		return "being recycled"
	}
	return mirror.StateName(m.GetState())
}
