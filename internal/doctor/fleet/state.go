package fleet

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"drover/internal/backend/fake"
	"drover/internal/doctor"
	"drover/internal/provider"
	"drover/internal/store"
	"drover/internal/store/etcd"
)

// StateFile is a provider's local state.
type StateFile struct {
	Path, KeyFile string
	Label         string
	Offerings     []provider.Offering
}

// Diagnose checks that a provider could start on the state. Running says that one already holds the addresses.
func (s StateFile) Diagnose(ctx context.Context, report *doctor.Report, running bool) {
	sealer, err := store.ReadSealer(s.KeyFile)
	if _, absent := os.Stat(s.KeyFile); errors.Is(absent, fs.ErrNotExist) {
		sealer, err = store.NewSealer(), doctor.Writable(filepath.Dir(s.KeyFile))
	}
	if !report.Passes("state key", err, doctor.Command("ls", "-l", s.KeyFile)+"  # put the key back, or correct --state-key-file") {
		sealer = store.NewSealer()
	}

	found, err := doctor.OnCopy(s.Path, func(path string) error { return s.rehearse(ctx, path, sealer) })
	switch locked := errors.Is(err, doctor.ErrLocked); {
	case locked && running:
		report.OK("state", s.Path+" is in use")
	case locked:
		report.Fail("state", s.Path+": "+err.Error(), doctor.Command("fuser", "-v", s.Path)+"  # stop that process, or give this provider a --state of its own")
	case err != nil:
		report.Fail("state", s.Path+": "+err.Error(), "drover state --help  # restore a backup; or correct --state, --provider or the file's owner")
	case running:
		report.Warn("state", "the provider that runs does not use "+s.Path+"; one with these flags would find its address in use", "# give that provider's --state, or another --addr")
	case found:
		report.OK("state", s.Path+" can be loaded")
	default:
		report.OK("state", s.Path+" will be made")
	}
}

// rehearse starts a provider on a copy of the state, with a backend that has no VMs to harm.
func (s StateFile) rehearse(ctx context.Context, path string, sealer *store.Sealer) error {
	if _, err := provider.ImportInPlace(path); err != nil {
		return err
	}
	state, err := store.OpenBolt(path)
	if err != nil {
		return err
	}
	defer state.Close()
	p, err := provider.Start(ctx, provider.Config{
		Label: s.Label, Offerings: s.Offerings, Timeouts: provider.DefaultTimeouts, Backend: &fake.Backend{},
		Store: state, Sealer: sealer, Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
	})
	if err == nil {
		p.Stop()
	}
	return err
}

// DiagnoseEtcd checks that the members in a valid address take connections.
func DiagnoseEtcd(ctx context.Context, report *doctor.Report, address string) {
	members, _, _ := strings.Cut(strings.TrimPrefix(address, etcd.Scheme), "/")
	for member := range strings.SplitSeq(members, ",") {
		member = strings.TrimSpace(member)
		conn, err := (&net.Dialer{Timeout: askTimeout}).DialContext(ctx, "tcp", member)
		if report.Passes("state", err, doctor.Command("etcdctl", "--endpoints", member, "endpoint", "health")) {
			_ = conn.Close() // nothing was sent
			report.OK("state", "etcd member "+member+" takes connections; credentials are not tried")
		}
	}
}
