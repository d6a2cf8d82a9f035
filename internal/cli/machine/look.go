package machine

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/cli"
	"drover/internal/cli/ui"
	"drover/internal/mirror"
	"drover/internal/userfile"
)

type filter struct {
	states                      []string
	zone, instanceType, cluster string
}

func (f *filter) register(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.states, "state", nil, "only machines in these states")
	cmd.Flags().StringVar(&f.zone, "zone", "", "only machines in this zone")
	cmd.Flags().StringVar(&f.instanceType, "type", "", "only machines of this instance type")
	cmd.Flags().StringVar(&f.cluster, "cluster", "", "only machines of this cluster")
	ui.CompleteWith(cmd, "state", strings.Fields(strings.ToLower(strings.Join(mirror.States(), " ")))...)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for i, state := range f.states {
			if f.states[i] = strings.ToUpper(state); !slices.Contains(mirror.States(), f.states[i]) {
				return cli.Errorf(cli.Usage, "--state %q is unknown; %s", state, userfile.Suggest(state, mirror.States()))
			}
		}
		return nil
	}
}

func (f *filter) rejects(m *capacity.Machine) bool {
	return len(f.states) > 0 && !slices.Contains(f.states, mirror.StateName(m.GetState())) ||
		f.zone != "" && f.zone != m.GetZone() ||
		f.instanceType != "" && f.instanceType != m.GetInstanceType() ||
		f.cluster != "" && f.cluster != m.GetCluster()
}

func (c *commands) list() *cobra.Command {
	var only filter
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List machines", Args: cobra.NoArgs,
		Example: "  drover machine list --zone pve1 --state idle,configured\n  drover machine list -o json",
		RunE: c.connected(func(cmd *cobra.Command, _ []string) error {
			all, err := (&mirror.Fleet{Client: c.provider}).Refresh(cmd.Context())
			if err != nil {
				return err
			}
			machines := slices.DeleteFunc(all, only.rejects)
			if c.format.JSON {
				return ui.JSON(cmd, wires(machines))
			}
			rows := [][]string{{"ID", "STATE", "TYPE", "ZONE", "CLUSTER", "VM", "ERROR"}}
			for _, m := range machines {
				rows = append(rows, []string{
					m.GetId(), mirror.StateName(m.GetState()), m.GetInstanceType(), m.GetZone(), m.GetCluster(), m.GetHost().GetRef(), m.GetLastError(),
				})
			}
			return ui.Table(cmd, rows)
		}),
	}
	only.register(cmd)
	return cmd
}

func (c *commands) get() *cobra.Command {
	return &cobra.Command{
		Use: "get ID", Short: "Show everything about a machine", Args: cobra.ExactArgs(1), ValidArgsFunction: c.ids(),
		Example: "  drover machine get " + exampleID,
		RunE: c.connected(func(cmd *cobra.Command, args []string) error {
			m, err := c.provider.Get(cmd.Context(), &capacity.MachineRef{Id: args[0]})
			if err != nil {
				return err
			}
			if c.format.JSON {
				return ui.JSON(cmd, wire{m})
			}
			return ui.Details(cmd, wire{m})
		}),
	}
}

func (c *commands) history() *cobra.Command {
	return &cobra.Command{
		Use: "history ID", Short: "Show each step of a machine and its slot, how long it took, and why it failed",
		Args: cobra.ExactArgs(1), ValidArgsFunction: c.ids(),
		Example: "  drover machine history " + exampleID,
		RunE: c.connected(func(cmd *cobra.Command, args []string) error {
			reply, err := c.operator.History(cmd.Context(), &operator.HistoryRequest{MachineId: args[0]})
			if err != nil {
				return err
			}
			if c.format.JSON {
				return ui.JSON(cmd, wires(reply.GetEvents()))
			}
			rows := [][]string{{"BEGAN", "MACHINE", "WHAT", "TOOK", "RESULT"}}
			for _, event := range reply.GetEvents() {
				rows = append(rows, eventRows(event)...)
			}
			return ui.Table(cmd, rows)
		}),
	}
}

func eventRows(event *operator.Event) [][]string {
	began, result := event.GetBegan(), "ok"
	if at, err := time.Parse(time.RFC3339Nano, began); err == nil {
		began = at.Local().Format(time.RFC3339)
	}
	if event.GetError() != "" {
		result = "failed: " + event.GetError()
	}
	if event.GetDetail() != "" {
		result += " (" + event.GetDetail() + ")"
	}
	id := event.GetMachineId()
	rows := [][]string{{began, id[strings.LastIndex(id, "/")+1:], event.GetWhat(), took(event.GetSeconds()), result}}
	for _, step := range event.GetSteps() {
		result := "ok"
		if step.GetFailed() {
			result = "failed"
		}
		rows = append(rows, []string{" ", " ", "  " + step.GetName(), took(step.GetSeconds()), result})
	}
	return rows
}

func took(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
}

func (c *commands) watch() *cobra.Command {
	var only filter
	cmd := &cobra.Command{
		Use: "watch [ID]", Short: "Print machines, and then each change of state, until interrupted",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.ids(),
		Example: "  drover machine watch --state failed\n  drover machine watch -o json | jq -r .state",
		RunE: c.connected(func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if _, err := c.provider.Get(cmd.Context(), &capacity.MachineRef{Id: args[0]}); err != nil {
					return err
				}
			}
			return c.follow(cmd, func(m *capacity.Machine) bool { return only.rejects(m) || len(args) > 0 && m.GetId() != args[0] })
		}),
	}
	only.register(cmd)
	return cmd
}

// follow outlasts an outage, but not a provider that never answered.
func (c *commands) follow(cmd *cobra.Command, skip func(*capacity.Machine) bool) error {
	fleet := mirror.Fleet{Client: c.provider}
	look := func() error {
		changed, err := fleet.Refresh(cmd.Context())
		for _, m := range slices.DeleteFunc(changed, skip) {
			if !c.format.JSON {
				ui.Line(cmd, "%s  %-11s  %s", time.Now().Format(time.TimeOnly), mirror.StateName(m.GetState()), strings.TrimSpace(m.GetId()+"  "+m.GetLastError()))
			} else if err := json.NewEncoder(cmd.OutOrStdout()).Encode(wire{m}); err != nil {
				return err
			}
		}
		return err
	}
	if err := look(); err != nil {
		return err
	}
	return ui.Follow(cmd, 500*time.Millisecond, look)
}
