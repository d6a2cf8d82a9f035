package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// explainMisuse words cobra's refusals for people, and keeps a misspelt command from printing help and exiting with 0.
func explainMisuse(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.Is(err, strconv.ErrSyntax) {
			wanted := "a number"
			if invalid.GetFlag().Value.Type() == "bool" {
				wanted = "true or false"
			}
			return fmt.Errorf("--%s takes %s, not %q", invalid.GetFlag().Name, wanted, invalid.GetValue())
		}
		return err
	})
	var visit func(parent *cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			visit(cmd)
			switch {
			case cmd.Name() == "help":
				cmd.Args = func(_ *cobra.Command, args []string) error { _, _, err := root.Find(args); return err }
			case !cmd.Runnable():
				cmd.SuggestionsMinimumDistance, cmd.RunE = 2, refuseUnknownVerb
			case cmd.Args != nil:
				explainArguments(cmd)
			}
		}
	}
	visit(root)
}

func refuseUnknownVerb(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return Errorf(Usage, "unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return Errorf(Usage, "unknown command %q; see '%s --help'", args[0], cmd.CommandPath())
}

func explainArguments(cmd *cobra.Command) {
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) != nil {
			return fmt.Errorf("the arguments do not fit; write: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
	if cmd.Use == cmd.Name() { // it takes none
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
}

// addHeadings lists commands under their GroupID in the help. If any has one, those without come first.
func addHeadings(root *cobra.Command) {
	if !slices.ContainsFunc(root.Commands(), func(cmd *cobra.Command) bool { return cmd.GroupID != "" }) {
		return
	}
	const general = "Commands"
	root.AddGroup(&cobra.Group{ID: general, Title: general + ":"})
	for _, cmd := range root.Commands() {
		if cmd.GroupID == "" {
			cmd.GroupID = general
		} else if !root.ContainsGroup(cmd.GroupID) {
			root.AddGroup(&cobra.Group{ID: cmd.GroupID, Title: cmd.GroupID + ":"})
		}
	}
}
