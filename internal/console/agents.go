package console

import (
	"context"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"drover/api/host"
	"drover/internal/cli"
	"drover/internal/cli/remote"
)

type agents []remote.Agent

type topology struct {
	VPCs         []host.VPC         `json:"vpcs,omitempty"`
	Subnets      []host.Subnet      `json:"subnets,omitempty"`
	VMs          []host.VM          `json:"vms,omitempty"`
	PortForwards []host.PortForward `json:"port_forwards,omitempty"`
	FloatingIPs  []host.FloatingIP  `json:"floating_ips,omitempty"`
}

func (all agents) topology(ctx context.Context, query url.Values) (t topology, err error) {
	i := slices.IndexFunc(all, func(a remote.Agent) bool { return a.Zone == query.Get("zone") })
	if i < 0 {
		return t, cli.Errorf(cli.NotFound, "no agent has the zone %q", query.Get("zone"))
	}
	agent := all[i]
	var asking errgroup.Group
	asking.Go(listInto(ctx, &t.VPCs, agent.VPCs()))
	asking.Go(listInto(ctx, &t.Subnets, agent.Subnets()))
	asking.Go(listInto(ctx, &t.VMs, agent.VMs()))
	asking.Go(listInto(ctx, &t.PortForwards, agent.PortForwards()))
	asking.Go(listInto(ctx, &t.FloatingIPs, agent.FloatingIPs()))
	err = asking.Wait()
	for i := range t.VMs {
		t.VMs[i].Labels = nil // the page has no login, and labels may hold anything
	}
	return t, remote.ExplainAgent(agent.Client, err)
}

func listInto[Request any, Object host.Resource](ctx context.Context, into *[]Object, from host.Collection[Request, Object]) func() error {
	return func() (err error) {
		*into, err = from.List(ctx)
		return err
	}
}
