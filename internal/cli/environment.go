package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	sharedFlag = "drover-shared"
	// VariablesOf is the annotation of a command that reads another's variables, such as those of "drover provider".
	VariablesOf = "drover-variables-of"
)

// Share gives flags that mean the same to every client command one short variable: DROVER_ADDR for --addr.
// Any other flag's variable bears its command's name, so that what is exported for a client never reaches a server.
func Share(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flag := flags.Lookup(name)
		flag.Annotations = map[string][]string{sharedFlag: nil}
		flag.Usage += " [$" + variable("drover", name) + "]"
	}
}

// ReadEnvironment sets the flags that the command line left out from their variables.
func ReadEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_, shared := flag.Annotations[sharedFlag]
		name := variable(scopeOf(cmd, flag), flag.Name)
		if shared {
			name = variable("drover", flag.Name)
		}
		value := os.Getenv(name)
		if value == "" || flag.Changed || err != nil || flag.Annotations[cobra.FlagSetByCobraAnnotation] != nil {
			return
		}
		if refusal := cmd.Flags().Set(flag.Name, value); refusal != nil {
			err = Errorf(Usage, "$%s: %w", name, refusal)
		} else if !shared {
			cmd.PrintErrf("%s: --%s is set by $%s\n", cmd.Root().Name(), flag.Name, name)
		}
	})
	return err
}

// dropOthersVariables keeps the variables of other commands from this one's children:
// the provider that `drover demo` starts must not find the state or the cluster of a real one.
func dropOthersVariables(running, parent *cobra.Command) {
	for _, other := range parent.Commands() {
		dropOthersVariables(running, other)
		if other != running {
			other.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) {
				_ = os.Unsetenv(variable(other.CommandPath(), flag.Name)) // never fails on Unix
			})
		}
	}
}

// scopeOf is the path of the command that defines the flag.
func scopeOf(cmd *cobra.Command, flag *pflag.Flag) string {
	for cmd.HasParent() && cmd.InheritedFlags().Lookup(flag.Name) == flag {
		cmd = cmd.Parent()
	}
	if other := cmd.Annotations[VariablesOf]; other != "" {
		return other
	}
	return cmd.CommandPath()
}

func variable(scope, flag string) string {
	return strings.ToUpper(strings.NewReplacer(" ", "_", "-", "_").Replace(scope + " " + flag))
}
