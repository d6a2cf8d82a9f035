package ui

import (
	"time"

	"github.com/spf13/cobra"

	"drover/internal/cli"
	"drover/internal/wait"
)

// Follow looks after each pause until the command is interrupted, which is no error. It outlasts an outage, and says so.
func Follow(cmd *cobra.Command, pause time.Duration, look func() error) error {
	for lost := false; wait.Sleep(cmd.Context(), pause) == nil; {
		err := look()
		switch {
		case cmd.Context().Err() != nil:
			return nil
		case err != nil && cli.CodeOf(err) != cli.Unreachable:
			return err
		case err != nil && !lost:
			cmd.PrintErrln(cli.Printable(err.Error()) + "; trying again")
		case err == nil && lost:
			cmd.PrintErrln("it answers again")
		}
		lost = err != nil
	}
	return nil
}
