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

	addVersion(root)
	refuseUnknownVerbs(root)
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
		err = Errorf(Usage, "%w\nSee '%s --help'.", err, cmd.CommandPath())
	}
	if message := err.Error(); message != "" {
		fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), PrintableLines(message))
	}
	return int(CodeOf(err))
}

// refuseUnknownVerbs keeps a misspelt subcommand from printing help and exiting with 0.
func refuseUnknownVerbs(parent *cobra.Command) {
	for _, group := range parent.Commands() {
		refuseUnknownVerbs(group)
		if group.Runnable() || !group.HasSubCommands() {
			continue
		}
		group.SuggestionsMinimumDistance = 2
		group.RunE = func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return Errorf(Usage, "unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return Errorf(Usage, "unknown command %q; see '%s --help'", args[0], cmd.CommandPath())
		}
	}
}
