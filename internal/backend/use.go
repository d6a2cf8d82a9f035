package backend

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"log/slog"
	"time"
	"unicode/utf8"

	"drover/internal/provider"
)

const (
	// maxNoteBytes bounds a cluster id, and the metadata as JSON. What is longer is left off the VM.
	maxNoteBytes = 1024
	// markFreeTimeout bounds the wait for a lock or a host after a drain that has already succeeded.
	markFreeTimeout = 30 * time.Second
)

// State is how far a VM has come, in the word that its marks use.
type State string

const (
	Creating State = "creating"
	Free     State = "free"
	Assigned State = "assigned"
)

var standings = map[State]provider.Standing{Creating: provider.Unfinished, Free: provider.Free, Assigned: provider.Assigned}

// Use is noted on each VM, so that a provider that has lost its state can rebuild it.
type Use struct {
	State   State
	Cluster string
	// Metadata is the shard's, as JSON in base64url.
	Metadata string
}

// Assignment is the use of a VM that is being configured. It is noted first, so that no crash leaves a node looking free.
func Assignment(op *provider.Operation) Use {
	use := Use{State: Assigned}
	if len(op.Cluster) <= maxNoteBytes {
		use.Cluster = op.Cluster
	}
	if text, _ := json.Marshal(op.Metadata); len(op.Metadata) > 0 && len(text) <= maxNoteBytes { // strings always encode
		use.Metadata = base64.RawURLEncoding.EncodeToString(text)
	}
	return use
}

// Found describes a VM that has this use. What was mangled by hand is left out: one string that is not UTF-8 would fail every List.
func (u Use) Found(vm provider.VM) provider.FoundVM {
	found := provider.FoundVM{VM: vm, Standing: standings[u.State]}
	if utf8.ValidString(u.Cluster) {
		found.Cluster = u.Cluster
	}
	if text, err := base64.RawURLEncoding.DecodeString(u.Metadata); err != nil || json.Unmarshal(text, &found.Metadata) != nil {
		found.Metadata = nil
	}
	return found
}

// MarkFree ends a drain. Failing to mark the VM does not fail it: the node is empty, and the stale mark errs on the safe side.
func MarkFree(ctx context.Context, log *slog.Logger, op *provider.Operation, mark func(context.Context, Use) error) error {
	limited, cancel := context.WithTimeout(ctx, markFreeTimeout)
	defer cancel()
	err := mark(limited, Use{State: Free})
	if err == nil || ctx.Err() != nil || errors.Is(err, ErrGone) {
		return err
	}
	log.Warn("drained VM is still marked as assigned", "machine", op.VM.MachineID, "err", err)
	return nil
}
