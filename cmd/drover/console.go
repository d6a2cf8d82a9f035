package main

import (
	"github.com/spf13/cobra"

	"drover/internal/cli/remote"
	"drover/internal/cli/ui"
	"drover/internal/console"
)

func newConsoleCommand() *cobra.Command {
	var (
		listen     string
		noProvider bool
		target     remote.Provider
		agents     remote.Agents
	)
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve a read-only page of the fleet and its hosts, on loopback",
		Example: `  drover console --addr provider1:9000 --hosts hosts.yaml
  drover console --no-provider --agent-token-file agent.token`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var sources console.Sources
			if agents.Given() || noProvider {
				if sources.Agents, err = agents.All(); err != nil {
					return err
				}
			}
			if !noProvider {
				if sources.Provider, err = target.Dial(); err != nil {
					return err
				}
				defer sources.Provider.Close()
			}
			return console.Serve(cmd.Context(), listen, sources, func(url string) { ui.Line(cmd, "The console is at %s", url) })
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:9080", "where to serve the page; it must be loopback")
	cmd.Flags().BoolVar(&noProvider, "no-provider", false, "show agents alone")
	target.Register(cmd.Flags())
	agents.Register(cmd.Flags())
	return cmd
}
