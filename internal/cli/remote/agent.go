package remote

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"drover/api/host"
	"drover/internal/backend/hosts"
	"drover/internal/cli"
	"drover/internal/userfile"
)

const (
	localAgent    = "http://127.0.0.1:8080"
	tokenVariable = "DROVER_AGENT_TOKEN"
)

// Agents is the flags of a command that calls agents: one by its URL, or those of a hosts file.
type Agents struct {
	single          hosts.Agent
	hostsFile, zone string
}

// Agent is the way to one host.
type Agent struct {
	Zone string
	*host.Client
}

func (a *Agents) Register(flags *pflag.FlagSet) {
	flags.StringVar(&a.single.URL, "agent", "", "the agent's URL (default "+localAgent+")")
	flags.StringVar(&a.single.TokenFile, "agent-token-file", "", "file with the agent's token; or put the token itself in $"+tokenVariable)
	flags.StringVar(&a.single.CAFile, "agent-ca", "", "PEM CA of the agent's certificate")
	flags.StringVar(&a.single.CertFile, "agent-cert", "", "PEM client certificate for the agent")
	flags.StringVar(&a.single.KeyFile, "agent-key", "", "PEM key of --agent-cert")
	flags.StringVar(&a.hostsFile, "hosts", "", "a provider's hosts file, in place of the --agent flags")
	flags.StringVar(&a.zone, "zone", "", "which agent of --hosts")
	cli.Share(flags, "agent", "agent-token-file", "agent-ca", "agent-cert", "agent-key", "hosts", "zone")
}

// Given says whether any flag or variable speaks of an agent.
func (a *Agents) Given() bool {
	return a.hostsFile+a.zone+a.single.URL+a.single.TokenFile+os.Getenv(tokenVariable) != ""
}

// One is the agent that a command acts on. It never guesses among several.
func (a *Agents) One() (*host.Client, error) {
	all, err := a.All()
	if err != nil {
		return nil, err
	}
	if len(all) > 1 {
		return nil, cli.Errorf(cli.Usage, "%s has %d agents; choose one, as in --zone %s", a.hostsFile, len(all), all[0].Zone)
	}
	return all[0].Client, nil
}

// All are the agents that the flags name: at least one.
func (a *Agents) All() (all []Agent, err error) {
	if a.hostsFile == "" {
		agent, err := a.fromFlags()
		return []Agent{agent}, err
	}
	if a.single.URL != "" {
		return nil, cli.Errorf(cli.Usage, "--agent and --hosts are both set, by flag or by variable; drop one")
	}
	file, err := hosts.Load(a.hostsFile)
	if err != nil {
		return nil, cli.Errorf(cli.Usage, "%w", err)
	}
	if a.zone != "" && !slices.Contains(file.Zones(), a.zone) {
		return nil, cli.Errorf(cli.Usage, "%s has no zone %q; %s", a.hostsFile, a.zone, userfile.Suggest(a.zone, file.Zones()))
	}
	for _, config := range file.Agents {
		if a.zone == "" || a.zone == config.Zone {
			agent, err := connect(config, "")
			if err != nil {
				return nil, fmt.Errorf("zone %s: %w", config.Zone, err)
			}
			all = append(all, agent)
		}
	}
	return all, nil
}

// fromFlags never quotes the URL, where somebody may have put a token.
func (a *Agents) fromFlags() (Agent, error) {
	config, token := a.single, strings.TrimSpace(os.Getenv(tokenVariable))
	config.URL = cmp.Or(config.URL, localAgent)
	u, err := url.Parse(config.URL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(config.URL, "?#") {
		return Agent{}, cli.Errorf(cli.Usage, "--agent must have the form https://host1:8080, with no user or query")
	}
	config.Zone = u.Host
	switch {
	case a.zone != "":
		return Agent{}, cli.Errorf(cli.Usage, "--zone needs --hosts")
	case u.Scheme == "http" && token+config.TokenFile != "" && !host.IsLoopback(u.Hostname()):
		return Agent{}, cli.Errorf(cli.Usage, "--agent is plain HTTP and not loopback, so the token would cross the network in the clear; use https")
	case u.Scheme == "http" && config.CAFile+config.CertFile != "":
		return Agent{}, cli.Errorf(cli.Usage, "--agent-ca and --agent-cert need an https URL in --agent")
	case (config.CertFile == "") != (config.KeyFile == ""):
		return Agent{}, cli.Errorf(cli.Usage, "--agent-cert and --agent-key go together")
	}
	return connect(config, token)
}

// connect prefers the token file to a token from the environment.
func connect(config hosts.Agent, token string) (Agent, error) {
	client, err := config.Connect(CallTimeout)
	if err != nil {
		return Agent{}, cli.Errorf(cli.Usage, "%w", err)
	}
	if client.Token == nil && token != "" {
		client.Token = func() string { return token }
	}
	return Agent{config.Zone, client}, nil
}
