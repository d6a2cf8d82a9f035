package agent

import (
	"context"
	"fmt"

	"drover/api/host"
)

// await returns the record once it is done, or as it is when ctx ends.
func (t *table[Spec, View]) await(ctx context.Context, ref host.Ref, done func(*record[Spec]) bool) (*record[Spec], error) {
	for {
		t.agent.mu.Lock()
		r, err := t.find(ref)
		if err != nil || done(r) || ctx.Err() != nil {
			t.agent.mu.Unlock()
			return r, err
		}
		ref.ID = r.ID
		if t.changes[r.Name] == nil {
			t.changes[r.Name] = make(chan struct{})
		}
		changed := t.changes[r.Name]
		t.agent.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// awaitBuilt waits for a parent that is still being created.
func (t *table[Spec, View]) awaitBuilt(ctx context.Context, name string) (*record[Spec], error) {
	r, err := t.await(ctx, host.Ref{Name: name}, func(r *record[Spec]) bool { return r.State != host.Creating })
	if err == nil && !r.Built {
		err = fmt.Errorf("%s %q is %s: %s", t.kind, name, r.State, r.Error)
	}
	return r, err
}

// awaitGone waits for the deletion of the children that match, and fails if one of them stays.
func (t *table[Spec, View]) awaitGone(ctx context.Context, match func(*record[Spec]) bool) error {
	for {
		t.agent.mu.Lock()
		child := t.first(match)
		t.agent.mu.Unlock()
		if child == nil {
			return nil
		}
		if r, gone := t.await(ctx, child.status().Ref(), func(r *record[Spec]) bool { return r.State != host.Deleting }); gone == nil {
			return fmt.Errorf("%s %q could not be deleted first: %s", t.kind, r.Name, r.Error)
		}
	}
}

// deleteAll deletes the matches, whatever they are doing, and waits until they are gone.
func (t *table[Spec, View]) deleteAll(ctx context.Context, match func(*record[Spec]) bool) error {
	t.agent.mu.Lock()
	var refs []host.Ref
	for _, name := range t.names(match) {
		refs = append(refs, t.records[name].status().Ref())
	}
	t.agent.mu.Unlock()
	for _, ref := range refs {
		_, err := t.change(ref, func(r *record[Spec]) error {
			r.State, r.Error = host.Deleting, ""
			return nil
		})
		if err != nil && host.CodeOf(err) != host.CodeNotFound {
			return err
		}
	}
	return t.awaitGone(ctx, match)
}

func (t *table[Spec, View]) announce(name string) {
	if changed := t.changes[name]; changed != nil {
		close(changed)
		delete(t.changes, name)
	}
}
