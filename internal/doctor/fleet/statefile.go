package fleet

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"drover/internal/doctor"
	"drover/internal/provider"
	"drover/internal/store"
)

// StateFile is a provider's local state.
type StateFile struct {
	Rehearsal
	Path, KeyFile string
}

// Diagnose checks that a provider could start on the state. Running says that one already holds the addresses.
func (s StateFile) Diagnose(ctx context.Context, report *doctor.Report, running bool) {
	sealer, err := store.ReadSealer(s.KeyFile)
	if _, absent := os.Stat(s.KeyFile); errors.Is(absent, fs.ErrNotExist) {
		err = doctor.Writable(filepath.Dir(s.KeyFile))
	}
	report.Passes("state key", err, doctor.Command("ls", "-l", s.KeyFile)+"  # put the key back, or correct --state-key-file")

	var format string
	found, err := doctor.OnCopy(s.Path, func(duplicate string) (err error) {
		format, err = s.rehearse(ctx, duplicate, sealer)
		return err
	})
	switch locked := errors.Is(err, doctor.ErrLocked); {
	case locked && running:
		report.OK("state", s.Path+" is in use")
	case locked:
		report.Fail("state", s.Path+": "+err.Error(), doctor.Command("fuser", "-v", s.Path)+"  # stop that process, or give this provider a --state of its own")
	case errors.Is(err, fs.ErrPermission):
		report.Fail("state", s.Path+": "+err.Error(), doctor.Command("ls", "-l", s.Path)+"  # run as the provider's user, or correct the owner")
	case err != nil:
		report.Fail("state", s.Path+": "+err.Error(), stateFix)
	case running:
		report.Warn("state", "the provider that runs does not use "+s.Path+"; one with these flags would find its address in use", "# give that provider's --state, or another --addr")
	case found:
		report.OK("state", s.Path+" can be loaded; its format is "+format)
	default:
		report.OK("state", s.Path+" will be made")
	}
}

func (s StateFile) rehearse(ctx context.Context, duplicate string, sealer *store.Sealer) (format string, err error) {
	original, err := provider.ImportInPlace(duplicate)
	if err != nil {
		return "", err
	}
	state, err := store.OpenBolt(duplicate)
	if err != nil {
		return "", err
	}
	defer state.Close()
	if format, err = s.start(ctx, state, sealer); original != "" {
		format = "that of BigFleet's provider, which will be imported"
	}
	return format, err
}
