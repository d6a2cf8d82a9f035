// Package cli is what Drover's programs share on the command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// Run executes a program's root command, whose context ends at SIGINT or SIGTERM, and returns the exit code.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// After the first signal, a second one kills.
	context.AfterFunc(ctx, stop)

	addHeadings(root)
	addVersion(root)
	explainMisuse(root)
	understood := false
	cobra.EnableTraverseRunHooks = true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := ReadEnvironment(cmd); err != nil {
			return err
		}
		dropOthersVariables(cmd, root)
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		understood = err == nil
		return err
	}
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetArgs(acceptSingleDashes(root, os.Args[1:]))

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !understood {
		err = Errorf(Usage, "%s\nSee '%s --help'.", strings.TrimSpace(err.Error()), cmd.CommandPath())
	}
	if message := err.Error(); message != "" {
		fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), PrintableLines(message))
	}
	return int(CodeOf(err))
}
