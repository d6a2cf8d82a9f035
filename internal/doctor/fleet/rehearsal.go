package fleet

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"drover/internal/backend/fake"
	"drover/internal/provider"
	"drover/internal/store"
)

const stateFix = "drover state --help  # restore a backup; or correct --state or --provider"

// Rehearsal is the provider that a state is tried with. Its backend has no VMs to harm.
type Rehearsal struct {
	Label     string
	Offerings []provider.Offering
}

// start runs the provider on a copy of a state, which it writes to, and returns the format that the state had.
func (r Rehearsal) start(ctx context.Context, duplicate store.Store, sealer *store.Sealer) (format string, err error) {
	stamp, err := duplicate.Get("format")
	if err != nil {
		return "", err
	}
	p, err := provider.Start(ctx, provider.Config{
		Label: r.Label, Offerings: r.Offerings, Timeouts: provider.DefaultTimeouts, Backend: &fake.Backend{},
		Store: duplicate, Sealer: cmp.Or(sealer, store.NewSealer()), Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
	})
	if err != nil {
		return "", err
	}
	p.Stop()
	return cmp.Or(string(stamp), "not set yet"), nil
}
