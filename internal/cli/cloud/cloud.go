// Package cloud is the commands that act on an agent: one for each kind of resource, and `drover apply`.
package cloud

import (
	"reflect"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/cli/remote"
	"drover/internal/cli/ui"
)

// anyKind is a kind, whatever its types.
type anyKind interface {
	command(s *session) *cobra.Command
	// completeFlag offers its names for a flag that is called after it, as --subnet is.
	completeFlag(s *session, cmd *cobra.Command)
	// section is its key in a topology file, and the type of one entry there.
	section() (key string, request reflect.Type)
	plan(s *session, cmd *cobra.Command, entries []document) ([]*step, error)
}

// kinds are in the order of their dependencies.
var kinds = []anyKind{images, warmImages, vpcs, subnets, securityGroups, vms, portForwards, floatingIPs}

// Commands returns the commands for each kind, and apply.
func Commands() (commands []*cobra.Command) {
	for _, k := range kinds {
		s := &session{}
		cmd := k.command(s)
		for _, verb := range cmd.Commands() {
			for _, other := range kinds {
				other.completeFlag(s, verb)
			}
		}
		commands = append(commands, cmd)
	}
	commands = append(commands, applyCommand())
	for _, cmd := range commands {
		cmd.GroupID = "An agent's resources"
	}
	return commands
}

// session is what a command and those below it share. The client is set while one runs.
type session struct {
	target remote.Agents
	format ui.Format
	client *host.Client
}

func (s *session) register(cmd *cobra.Command) {
	s.target.Register(cmd.PersistentFlags())
	s.format.Register(cmd)
}

type runner = func(cmd *cobra.Command, args []string) error

func (s *session) connected(run runner) runner {
	return func(cmd *cobra.Command, args []string) (err error) {
		if s.client, err = s.target.One(); err != nil {
			return err
		}
		return remote.ExplainAgent(s.client, run(cmd, args))
	}
}
