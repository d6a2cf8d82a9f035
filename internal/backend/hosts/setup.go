package hosts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/api/host"
	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/wait"
)

// Check refuses offerings that name no image, and tries once to set up each host's network.
// One bad host must not keep the other zones down, so it is an error only if every agent refuses.
func (b *Backend) Check(ctx context.Context, offerings []provider.Offering) error {
	for _, offering := range offerings {
		if _, _, err := b.file.imageOf(offering.Type); err != nil {
			return err
		}
	}
	failures := b.askAll(ctx, func(ctx context.Context, _ int, a *agent) error {
		_, err := b.ensureNetwork(ctx, a)
		return err
	})
	if !slices.ContainsFunc(failures, func(err error) bool { return !isFinal(err) }) {
		return errors.Join(failures...)
	}
	for i, err := range failures {
		if err != nil {
			b.log.Warn("starting without a zone", "zone", b.agents[i].Zone, "err", err)
		}
	}
	return nil
}

// KeepNetworks gives a host that was away its network and its peers when it returns, until ctx ends.
func (b *Backend) KeepNetworks(ctx context.Context) {
	for _, a := range b.agents {
		go func() {
			last := ""
			for pause := (wait.Backoff{Min: time.Second, Max: 30 * time.Second}); pause.Sleep(ctx) == nil; {
				_, err := b.ensureNetwork(ctx, a)
				if err != nil && err.Error() != last && ctx.Err() == nil {
					b.log.Warn("cannot set up a zone's network", "zone", a.Zone, "err", err)
				}
				last = fmt.Sprint(err)
			}
		}()
	}
}

func (b *Backend) ensureNetwork(ctx context.Context, a *agent) (host.VPC, error) {
	network, want := b.file.Network, b.file.vpcOn(a.Zone)
	vpc, err := ensure(ctx, a.api.VPCs(), want.Name, want, network.vpcDifferences)
	if err != nil {
		return vpc, fmt.Errorf("vpc %s: %w", want.Name, err)
	}
	// The peers come last, so that a network that is refused as somebody else's stays as it was.
	if _, err := ensure(ctx, a.api.Subnets(), network.Subnet, network.subnet(), network.subnetDifferences); err != nil {
		return vpc, fmt.Errorf("subnet %s: %w", network.Subnet, err)
	}
	if network.NAT != nil && vpc.NAT != *network.NAT {
		if _, err := a.api.ChangeVPC(ctx, vpc.Ref(), host.VPCChange{NAT: network.NAT}); err != nil {
			return vpc, fmt.Errorf("set nat on vpc %s: %w", want.Name, err)
		}
	}
	if network.Mode != modeVXLAN || slices.Equal(vpc.Peers, want.Peers) {
		return vpc, nil
	}
	peers := append([]string{}, want.Peers...) // null would mean no change
	if _, err := a.api.ChangeVPC(ctx, vpc.Ref(), host.VPCChange{Peers: &peers}); err != nil {
		return vpc, fmt.Errorf("set the peers of vpc %s: %w", want.Name, err)
	}
	b.log.Info("changed a zone's peers", "zone", a.Zone, "from", vpc.Peers, "to", peers)
	return vpc, nil
}

func (a *agent) ensureImage(ctx context.Context, want host.ImageRequest) error {
	_, err := ensure(ctx, a.api.Images(), want.Name, want, func(image host.Image) []string {
		return differs("sha256", image.SHA256, want.SHA256)
	})
	if err != nil {
		return fmt.Errorf("image %s: %w", want.Name, err)
	}
	return nil
}

// ensure makes a resource run, whoever began it. What an earlier attempt left in error is made anew if nothing uses it.
func ensure[Request any, Object host.Resource](
	ctx context.Context, c host.Collection[Request, Object], name string, request Request, differences func(Object) []string,
) (Object, error) {
	object, err := c.Get(ctx, host.Ref{Name: name})
	if host.CodeOf(err) == host.CodeNotFound {
		object, err = c.Create(ctx, request)
	}
	if err != nil {
		return object, err
	}
	if found := differences(object); len(found) > 0 {
		return object, backend.Final(fmt.Errorf("it exists and differs from --hosts: %s; change the file, or delete it on that host", strings.Join(found, "; ")))
	}
	switch status := object.GetStatus(); status.State {
	case host.Running:
		return object, nil
	case host.Failed:
		if _, err := c.Delete(ctx, status.Ref()); err != nil {
			return object, fmt.Errorf("it is in error: %s; and cannot be made anew: %s", status.Error, err.Error())
		}
		fallthrough
	case host.Deleting:
		if _, err := c.Wait(ctx, status.Ref(), host.Deleted); err != nil {
			return object, err
		}
		return ensure(ctx, c, name, request, differences)
	default:
		return c.Wait(ctx, status.Ref(), host.Running)
	}
}
