package provider

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"drover/internal/store"
	"drover/internal/wait"
)

const (
	// spareMark is what a spare's id has in place of a slot's number.
	spareMark = "spare."
	// lateCloneWait outlasts a request to a backend. For a FAILED machine, the retention does that.
	lateCloneWait = time.Minute
)

// spare is a VM that is booted before any machine asks for it, and its stored form.
// One goroutine, keepSpare, sees it from its clone until a machine has it or it is destroyed.
type spare struct {
	// ID is the machine id in the VM's marker until the VM is claimed.
	ID        string   `json:"-"`
	CreatedBy string   `json:"created_by"`
	Profile   *Profile `json:"profile"`
	Progress  Progress `json:"progress,omitzero"`
	Ready     bool     `json:"ready,omitempty"`
	// Claimant is the machine whose Create it is promised to. That is stored together with the Create.
	Claimant string `json:"claimant,omitempty"`
	// Doomed says that it is to be destroyed.
	Doomed bool `json:"doomed,omitempty"`
}

func (s *spare) vm() VM { return VM{MachineID: s.ID, Ref: s.Progress.Ref, CreatedBy: s.CreatedBy} }

func (s *spare) available() bool { return s.Claimant == "" && !s.Doomed }

func isSpareID(id string) bool {
	return strings.HasPrefix(id[strings.LastIndexByte(id, '/')+1:], spareMark)
}

// spares are those of all offerings. The lock is taken after a machine's, and held across saves.
type spares struct {
	sync.Mutex
	byID map[string]*spare
	// changed is closed, and replaced, at each change.
	changed chan struct{}
}

func (s *spares) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *spare) stored() store.Change {
	value, _ := json.Marshal(s) // nothing in it can fail to encode
	return store.Change{Key: sparePrefix + s.ID, Value: value}
}

func (s *spare) erased() store.Change { return store.Change{Key: sparePrefix + s.ID} }

func (p *Provider) loadSpares() error {
	p.spares.byID, p.spares.changed = map[string]*spare{}, make(chan struct{})
	return scan(p.cfg.Store, sparePrefix, func(id string, s *spare) error {
		s.ID, p.spares.byID[id] = id, s
		return nil
	})
}

// saveSpare makes a spare durable, and only then visible. The caller holds the spares' lock.
func (p *Provider) saveSpare(s *spare) error {
	if err := p.cfg.Store.Commit(s.stored()); err != nil {
		return fmt.Errorf("save the state of %s: %w", s.ID, err)
	}
	p.spares.byID[s.ID] = s
	p.spares.announce()
	return nil
}

// updateSpare saves a changed copy of a spare, if it still is one.
func (p *Provider) updateSpare(ctx context.Context, id string, change func(*spare)) error {
	return p.insist(ctx, func() error {
		p.spares.Lock()
		defer p.spares.Unlock()
		if p.spares.byID[id] == nil {
			return nil
		}
		s := new(*p.spares.byID[id])
		change(s)
		return p.saveSpare(s)
	})
}

// awaitSpare returns the spare once it is done, or nil once it is no more.
func (p *Provider) awaitSpare(ctx context.Context, id string, done func(*spare) bool) (*spare, error) {
	for {
		p.spares.Lock()
		s, changed := p.spares.byID[id], p.spares.changed
		p.spares.Unlock()
		if s == nil || done(s) {
			return s, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *Provider) keepSpare(s *spare) {
	if !s.Ready && !s.Doomed {
		err := p.warm(s)
		if err != nil && p.running.Err() != nil {
			return
		}
		if err != nil {
			p.cfg.Log.Warn("spare failed", "spare", s.ID, "err", err)
		}
		p.noteWarming(s, err)
		if p.updateSpare(p.running, s.ID, func(s *spare) { s.Ready, s.Doomed = err == nil, s.Doomed || err != nil }) != nil {
			return
		}
	}
	for retry := (wait.Backoff{Min: time.Second, Max: healInterval}); ; {
		s, _ = p.awaitSpare(p.running, s.ID, func(s *spare) bool { return s.Doomed })
		if s == nil {
			return
		}
		if err := p.destroySpare(s); err != nil && p.running.Err() == nil {
			p.cfg.Log.Warn("cannot remove a spare; will try again", "spare", s.ID, "err", err)
			_ = retry.Sleep(p.running) // if the provider stops, the next turn ends
		} else {
			return
		}
	}
}

func (p *Provider) spareOperation(ctx context.Context, s *spare) *Operation {
	return &Operation{
		ID: s.CreatedBy, VM: VM{MachineID: s.ID, CreatedBy: s.CreatedBy}, Type: s.Profile.Type, Zone: s.Profile.Zone, Progress: s.Progress,
		Persist: func(progress Progress) error {
			return p.updateSpare(ctx, s.ID, func(s *spare) { s.Progress = progress })
		},
	}
}

func (p *Provider) warm(s *spare) error {
	ctx, cancel := context.WithTimeout(p.running, p.cfg.Timeouts.Create)
	defer cancel()
	return p.call(ctx, opCloneVM, func() error { return p.cfg.Backend.CloneVM(ctx, p.spareOperation(ctx, s)) })
}

func (p *Provider) destroySpare(s *spare) error {
	// A clone that was asked for and never heard of may yet begin, and nothing but this record knows where.
	if !s.Ready && s.Progress.Ref != "" && s.Progress.Task == "" {
		if err := wait.Sleep(p.running, lateCloneWait); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(p.running, p.cfg.Timeouts.Delete)
	defer cancel()
	op := p.spareOperation(ctx, s)
	if s.Ready {
		op.VM.Ref = s.Progress.Ref
	}
	for _, id := range p.markersOf(s) {
		op.VM.MachineID = id
		if err := p.call(ctx, opDeleteVM, func() error { return p.cfg.Backend.DeleteVM(ctx, op) }); err != nil {
			return err
		}
	}
	p.spares.Lock()
	defer p.spares.Unlock()
	if err := p.cfg.Store.Commit(s.erased()); err != nil {
		return err
	}
	delete(p.spares.byID, s.ID)
	p.spares.announce()
	return nil
}

// markersOf are the machine ids that a spare's VM may bear. A claim that failed may have left its claimant's.
// One that is in a restored backup may have succeeded long ago, and then the VM is the claimant's own.
func (p *Provider) markersOf(s *spare) []string {
	switch claimant := p.fleet.get(s.Claimant); {
	case s.Progress.Ref == "":
		return nil
	case s.Claimant == "" || claimant != nil && claimant.CreatedBy == s.CreatedBy:
		return []string{s.ID}
	}
	return []string{s.ID, s.Claimant}
}
