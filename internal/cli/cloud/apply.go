package cloud

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/cli"
	"drover/internal/cli/ui"
)

type action string

const (
	keep action = "unchanged"
	// unverified is unchanged as far as can be told.
	unverified action = "unverified"
	create     action = "create"
	update     action = "update"
	conflict   action = "conflict"
)

// step is what apply does about one entry of the file.
type step struct {
	Kind        string       `json:"kind"`
	Name        string       `json:"name"`
	Action      action       `json:"action"`
	Differences []difference `json:"differences,omitempty"`
	// Uncompared are fields that the file states, and that the agent does not report.
	Uncompared []string `json:"uncompared,omitempty"`
	// Problem is why the resource is of no use now, if so.
	Problem string `json:"problem,omitempty"`
	// begin sends the request, and await sees it through. Either is nil if there is no need.
	begin func() error
	await func(*ui.Waiter) error
}

func applyCommand() *cobra.Command {
	var (
		path   string
		dryRun bool
		waiter ui.Waiter
	)
	cmd := &cobra.Command{
		Use: "apply -f FILE", Short: "Make an agent's resources match a topology file; never deletes", Args: cobra.NoArgs,
		Long: `Create what the file describes and the agent lacks, and update what can change in place.
If anything could match only by being deleted first, say what differs and change nothing.

  vpcs:    [{name: vp-shop, cidr: 10.20.0.0/16, nat: true}]
  subnets: [{name: sn-web, vpc: vp-shop, cidr: 10.20.1.0/24}]
  vms:     [{name: web, interfaces: [{subnet: sn-web}], storage: [{dev: vda, image: debian}]}]

The other sections are images, warm_images, security_groups, port_forwards and floating_ips.`,
		Example: "  drover apply -f topology.yaml --dry-run\n  drover apply -f topology.yaml --hosts hosts.yaml --zone host1",
	}
	s := &session{}
	s.register(cmd)
	cmd.Flags().StringVarP(&path, "file", "f", "", "YAML or JSON topology")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	waiter.RegisterTimeout(cmd)
	ui.Require(cmd, "file")
	cmd.RunE = s.connected(func(cmd *cobra.Command, _ []string) error {
		topology, err := readTopology(path)
		if err != nil {
			return err
		}
		stages := make([][]*step, len(kinds))
		for i, k := range kinds {
			if key, _ := k.section(); len(topology[key]) > 0 {
				if stages[i], err = k.plan(s, cmd, topology[key]); err != nil {
					return err
				}
			}
		}
		steps := slices.Concat(stages...)
		if err := present(cmd, s.format, steps); err != nil || dryRun {
			return err
		}
		for _, stage := range stages {
			if err := carryOut(stage, &waiter); err != nil {
				return fmt.Errorf("%w\nWhat was done so far stays; apply again to go on", err)
			}
		}
		switch {
		case s.format.JSON:
		case slices.ContainsFunc(steps, func(s *step) bool { return len(s.Uncompared) > 0 }):
			ui.Line(cmd, "%s is applied, except for what counts only at creation", path)
		default:
			ui.Line(cmd, "%s is applied", path)
		}
		return nil
	})
	return cmd
}

// present prints the plan, and refuses one with conflicts.
func present(cmd *cobra.Command, format ui.Format, steps []*step) error {
	if format.JSON {
		if err := ui.JSON(cmd, steps); err != nil {
			return err
		}
	} else {
		for _, step := range steps {
			ui.Line(cmd, "%-10s  %s %s%s", step.Action, step.Kind, step.Name, strings.TrimSuffix(": "+step.Problem, ": "))
			for _, d := range step.Differences {
				ui.Line(cmd, "%14s%s", "", d)
			}
			if len(step.Uncompared) > 0 {
				ui.Line(cmd, "%14s%s: counts only at creation, so it was neither compared nor applied", "", strings.Join(step.Uncompared, ", "))
			}
		}
	}
	if i := slices.IndexFunc(steps, func(s *step) bool { return s.Action == conflict }); i >= 0 {
		return cli.Errorf(cli.Conflict, "nothing was changed, because apply never deletes; change the file, or delete what conflicts, as in: drover %s delete %s",
			steps[i].Kind, steps[i].Name)
	}
	return nil
}

// carryOut lets the agent work on all of one kind at once.
func carryOut(stage []*step, waiter *ui.Waiter) error {
	for _, step := range stage {
		if step.begin != nil {
			if err := step.begin(); err != nil {
				return fmt.Errorf("%s %s %s: %w", step.Action, step.Kind, step.Name, err)
			}
		}
	}
	for _, step := range stage {
		if step.await != nil {
			if err := step.await(waiter); err != nil {
				return err
			}
		}
	}
	return nil
}
