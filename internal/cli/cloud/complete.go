package cloud

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/cli"
)

// names completes a command's first argument.
func (k *kind[Request, Object]) names(s *session) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return k.namesLike(s, cmd, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func (k *kind[Request, Object]) completeFlag(s *session, cmd *cobra.Command) {
	if cmd.Flags().Lookup(k.name) == nil {
		return
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(k.name, func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return k.namesLike(s, cmd, typed), cobra.ShellCompDirectiveNoFileComp
	}))
}

// namesLike offers nothing after a failure.
func (k *kind[Request, Object]) namesLike(s *session, cmd *cobra.Command, typed string) (names []string) {
	if cli.ReadEnvironment(cmd) != nil {
		return nil
	}
	client, err := s.target.One()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	objects, _ := k.collection(client).List(ctx)
	for _, object := range objects {
		if name := object.GetStatus().Name; strings.HasPrefix(name, typed) {
			names = append(names, cli.Printable(name))
		}
	}
	return names
}
