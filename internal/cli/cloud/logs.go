package cloud

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/cli"
	"drover/internal/cli/remote"
	"drover/internal/cli/ui"
)

func logsCommand(s *session, k *vmKind) *cobra.Command {
	var (
		tail   int
		follow bool
	)
	cmd := &cobra.Command{
		Use: "logs NAME", Short: "Print what a VM has written to its serial port", Example: k.exampleOf("logs") + " --tail 20 --follow",
		Args: cobra.ExactArgs(1), ValidArgsFunction: k.names(s),
		RunE: s.connected(func(cmd *cobra.Command, args []string) error {
			vm, err := k.find(s, cmd, args[0])
			if err != nil {
				return err
			}
			log, err := s.client.SerialLog(cmd.Context(), vm.Ref())
			if err != nil {
				return err
			}
			lines := slices.Collect(strings.Lines(string(log)))
			if tail >= 0 {
				lines = lines[max(0, len(lines)-tail):]
			}
			if err := ui.Relay(cmd.OutOrStdout(), strings.Join(lines, "")); err != nil || !follow {
				return err
			}
			return followLog(cmd, s.client, vm.Ref(), string(log))
		}),
	}
	cmd.Flags().IntVar(&tail, "tail", -1, "only the last so many lines; -1 is all")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing, through reboots, until interrupted or the VM is deleted")
	return cmd
}

// followLog reads the log again and again, since the serial port itself takes only one client.
func followLog(cmd *cobra.Command, client *host.Client, vm host.Ref, seen string) error {
	err := ui.Follow(cmd, time.Second, func() error {
		log, err := client.SerialLog(cmd.Context(), vm)
		if err != nil {
			return remote.ExplainAgent(client, err)
		}
		before := seen
		seen = string(log)
		return ui.Relay(cmd.OutOrStdout(), addedTo(before, seen))
	})
	if cli.CodeOf(err) == cli.NotFound {
		cmd.PrintErrf("vm %s is deleted\n", cli.Printable(vm.Name))
		return nil
	}
	return err
}

// addedTo returns what is new in a log whose beginning may have been dropped.
func addedTo(before, now string) string {
	for !strings.HasPrefix(now, before) {
		before = before[1:]
	}
	return now[len(before):]
}
