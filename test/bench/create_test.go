package bench

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

// offer is a provider with one machine on one host.
type offer struct {
	*rig.Provider
	b     *testing.B
	fleet *rig.Fleet
	// warm says that its VMs are restored from a warm image.
	warm bool
}

func startOffer(b *testing.B, f *rig.Fleet, label, zone string, warm bool, spares int) offer {
	hosts, err := os.ReadFile(f.File(zone))
	require.NoError(b, err)
	return offer{rig.StartProvider(b, "--provider", label, "--create-timeout", "10m",
		"--hosts", rig.WriteFile(b, "hosts.yaml", strings.Replace(string(hosts), "sha256:", fmt.Sprintf("warm: %t, sha256:", warm), 1)),
		"--instance-types", rig.WriteFile(b, "types.yaml", "node: {vcpu: 1, memory_mib: 1024}"),
		"--offerings", rig.WriteFile(b, "offerings.yaml", fmt.Sprintf("- {instance_type: node, zone: %s, count: 1, spares: %d}", zone, spares)),
	), b, f, warm}
}

// timeCreate adds the time from Create to IDLE, and deletes the machine again.
func (o offer) timeCreate(into *samples) {
	shard := contract.Shard{T: o.b, Client: o.Provider}
	id := shard.In()[0]
	into.time(func() {
		shard.Begin(contract.Plain(contract.Create, id))
		for shard.Get(id).GetState() == contract.Creating {
			time.Sleep(10 * time.Millisecond)
		}
	})
	h, name := o.fleet.Locate(shard.Await(id, contract.Idle).GetHost().GetRef())
	vm, err := h.VMs().Get(o.b.Context(), host.Ref{Name: name})
	require.NoError(o.b, err)
	require.Equal(o.b, o.warm, vm.WarmImage != "", "whether it was restored; %s", vm.ColdBecause)
	shard.Walk(id, contract.Delete)
}

func (o offer) awaitSpare() {
	rig.Eventually(o.b, "a spare", func() (bool, string) { return o.Metric("spares_ready") == 1, "none is ready" })
}

// awaitWarmImage returns the image from which the host's one warm image was made, once that is ready.
func awaitWarmImage(b *testing.B, h *rig.Host) host.Image {
	ctx, cancel := context.WithTimeout(b.Context(), 15*time.Minute)
	defer cancel()
	var asked []host.WarmImage
	rig.Eventually(b, "a warm image to be asked for", func() (bool, string) {
		var err error
		asked, err = h.WarmImages().List(ctx)
		return len(asked) > 0, fmt.Sprint(err)
	})
	_, err := h.WarmImages().Wait(ctx, asked[0].Ref(), host.Running)
	require.NoError(b, err)
	return rig.Await(h, h.Images(), asked[0].Image, host.Running)
}

func BenchmarkCreateToIdle(b *testing.B) {
	const warmZone, coldZone = "a", "b"
	debian := testenv.DebianGuest(b)
	f := rig.StartFleet(b, "", "")
	f.AddImage("debian", debian)
	var warming, cold, restored, claimed samples
	fromImage := startOffer(b, f, "image", warmZone, true, 0)
	var image host.Image
	warming.time(func() { image = awaitWarmImage(b, f.Hosts[warmZone]) })
	// The import is no part of a cold Create's time.
	rig.Make(f.Hosts[coldZone], f.Hosts[coldZone].Images(), host.ImageRequest{Name: image.Name, Source: image.Source, SHA256: image.SHA256})
	fromNothing := startOffer(b, f, "cold", coldZone, false, 0)
	// The spares are restored too, which only saves waiting for them. With a quota of one, none is made during a Create.
	fromSpare := startOffer(b, f, "spare", warmZone, true, 1)
	fromSpare.awaitSpare()

	warmRound := func() {
		fromSpare.timeCreate(&claimed)
		fromSpare.awaitSpare()
		fromImage.timeCreate(&restored)
	}
	warmRound()
	for range sized(2, 1) {
		fromNothing.timeCreate(&cold)
		warmRound()
	}
	report(b, "cold", figures{"s": cold.median()})
	report(b, "warm-spare", figures{"s": claimed.median(), "x-faster": cold.median() / claimed.median()})
	report(b, "warm-image", figures{"s": restored.median(), "x-faster": cold.median() / restored.median(), "import-and-warm-s": warming.median()})
}
