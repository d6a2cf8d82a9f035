package agent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"drover/api/host"
	"drover/internal/store"
)

// record is a resource and its stored form. A published record never changes: copy it, then save the copy.
type record[Spec any] struct {
	Name  string     `json:"-"`
	ID    string     `json:"id"`
	State host.State `json:"state"`
	Error string     `json:"error,omitempty"`
	// Built says that the resource should exist on the host, so that drift is repaired. It is false after a rollback.
	Built bool `json:"built,omitempty"`
	// Force denies a guest its time to shut down, in the stop or deletion under way.
	Force bool `json:"force,omitempty"`
	Spec  Spec `json:"spec"`

	drift      []string
	lastRepair *host.Repair
}

func (r *record[Spec]) status() host.Status {
	return host.Status{Name: r.Name, ID: r.ID, State: r.State, Error: r.Error, Drift: r.drift, LastRepair: r.lastRepair}
}

func (r *record[Spec]) moving() bool {
	return r.State != host.Running && r.State != host.Stopped && r.State != host.Failed
}

// table is the resources of one kind. Its unexported methods expect the agent's lock to be held, unless they take a context.
type table[Spec, View any] struct {
	agent   *Agent
	kind    string
	driver  driver[Spec, View]
	records map[string]*record[Spec]
	workers map[string]*worker
	// changes has, for each name that is waited on, a channel that its next change closes.
	changes map[string]chan struct{}
}

// anyTable is what the agent does with every kind alike.
type anyTable interface {
	load() error
	resume()
	census() (kind string, byState map[host.State]int, drifting int)
}

func newTable[Spec, View any](a *Agent, kind string, d driver[Spec, View]) *table[Spec, View] {
	return &table[Spec, View]{
		agent: a, kind: kind, driver: d,
		records: map[string]*record[Spec]{}, workers: map[string]*worker{}, changes: map[string]chan struct{}{},
	}
}

// List is sorted by name.
func (t *table[Spec, View]) List() []View {
	t.agent.mu.Lock()
	defer t.agent.mu.Unlock()
	views := make([]View, 0, len(t.records))
	for _, name := range slices.Sorted(maps.Keys(t.records)) {
		views = append(views, t.driver.View(t.records[name]))
	}
	return views
}

// Get returns a resource. Given a state, it first waits until the resource has it, fails or goes, or until ctx ends.
func (t *table[Spec, View]) Get(ctx context.Context, ref host.Ref, want host.State) (view View, err error) {
	r, err := t.await(ctx, ref, func(r *record[Spec]) bool { return want == "" || r.State == want || r.State == host.Failed })
	if err != nil {
		return view, err
	}
	return t.driver.View(r), nil
}

// Delete begins a deletion, if the resource is at rest and nothing depends on it.
func (t *table[Spec, View]) Delete(ref host.Ref) (View, error) {
	return t.change(ref, func(r *record[Spec]) error {
		if r.moving() {
			return conflict("%s %q cannot be deleted while %s", t.kind, r.Name, r.State)
		}
		r.State, r.Error = host.Deleting, ""
		return t.driver.CheckUnused(r)
	})
}

// create stores what prepare makes of a request, and starts to build it.
func (t *table[Spec, View]) create(name string, prepare func(id string) (Spec, error)) (view View, err error) {
	t.agent.mu.Lock()
	defer t.agent.mu.Unlock()
	if t.records[name] != nil {
		return view, refusal(http.StatusConflict, host.CodeNameTaken, "%s %q already exists", t.kind, name)
	}
	r := &record[Spec]{Name: name, ID: newID(), State: host.Creating}
	if r.Spec, err = prepare(r.ID); err != nil {
		return view, err
	}
	if err := t.save(r); err != nil {
		return view, err
	}
	t.kick(name)
	return t.driver.View(r), nil
}

// change stores an edited copy of a record. If that changes its state, what its worker was doing is dropped for the new task.
func (t *table[Spec, View]) change(ref host.Ref, edit func(*record[Spec]) error) (view View, err error) {
	t.agent.mu.Lock()
	defer t.agent.mu.Unlock()
	current, err := t.find(ref)
	if err != nil {
		return view, err
	}
	r := *current
	if err := edit(&r); err != nil {
		return view, err
	}
	if r.State != current.State {
		r.drift = nil
	}
	if err := t.save(&r); err != nil {
		return view, err
	}
	if r.State != current.State || r.Force {
		t.kick(r.Name)
	}
	return t.driver.View(&r), nil
}

// amend stores an edit that calls for no work, such as what a worker has learnt. It takes the lock.
func (t *table[Spec, View]) amend(name string, edit func(*Spec)) error {
	t.agent.mu.Lock()
	defer t.agent.mu.Unlock()
	r := *t.records[name]
	edit(&r.Spec)
	return t.save(&r)
}

func (t *table[Spec, View]) find(ref host.Ref) (*record[Spec], error) {
	r := t.records[ref.Name]
	if r == nil || ref.ID != "" && ref.ID != r.ID {
		return nil, refusal(http.StatusNotFound, host.CodeNotFound, "%s not found", t.kind)
	}
	return r, nil
}

// parent returns a resource that a request's field names, if it can take children.
func (t *table[Spec, View]) parent(field, name string) (*record[Spec], error) {
	r := t.records[name]
	if r == nil {
		return nil, unusable("%s: %s %.80q not found", field, t.kind, name)
	}
	if r.State != host.Creating && r.State != host.Running {
		return nil, unusable("%s: %s %q is %s", field, t.kind, name, r.State)
	}
	return r, nil
}

// snapshot takes the lock.
func (t *table[Spec, View]) snapshot() []*record[Spec] {
	t.agent.mu.Lock()
	defer t.agent.mu.Unlock()
	return slices.Collect(maps.Values(t.records))
}

func (t *table[Spec, View]) names(match func(*record[Spec]) bool) (names []string) {
	for name, r := range t.records {
		if match(r) {
			names = append(names, name)
		}
	}
	return names
}

// first returns the match with the lowest name, or nil.
func (t *table[Spec, View]) first(match func(*record[Spec]) bool) (found *record[Spec]) {
	for _, r := range t.records {
		if match(r) && (found == nil || r.Name < found.Name) {
			found = r
		}
	}
	return found
}

// mustGoFirst refuses a parent's deletion if a child that matches is not being deleted.
func (t *table[Spec, View]) mustGoFirst(match func(*record[Spec]) bool, parentKind, parent string) error {
	if child := t.first(func(r *record[Spec]) bool { return match(r) && r.State != host.Deleting }); child != nil {
		return conflict("%s %q must be deleted before deleting %s %q", t.kind, child.Name, parentKind, parent)
	}
	return nil
}

func (t *table[Spec, View]) key(name string) string { return t.kind + "/" + name }

// save makes a record durable, and only then visible.
func (t *table[Spec, View]) save(r *record[Spec]) error {
	value, err := json.Marshal(r)
	if err == nil {
		err = t.agent.store.Commit(store.Change{Key: t.key(r.Name), Value: value})
	}
	if err != nil {
		return fmt.Errorf("save %s %q: %w", t.kind, r.Name, err)
	}
	t.show(r)
	return nil
}

func (t *table[Spec, View]) show(r *record[Spec]) {
	t.records[r.Name] = r
	t.announce(r.Name)
}

func (t *table[Spec, View]) erase(name string) error {
	if err := t.agent.store.Commit(store.Change{Key: t.key(name)}); err != nil {
		return fmt.Errorf("erase %s %q: %w", t.kind, name, err)
	}
	delete(t.records, name)
	t.announce(name)
	return nil
}

func (t *table[Spec, View]) load() error {
	return t.agent.store.Scan(t.key(""), func(key string, value []byte) error {
		r := &record[Spec]{Name: strings.TrimPrefix(key, t.key(""))}
		if err := json.Unmarshal(value, r); err != nil {
			return fmt.Errorf("record %q is damaged: %w", key, err)
		}
		t.records[r.Name] = r
		return nil
	})
}

func (t *table[Spec, View]) census() (kind string, byState map[host.State]int, drifting int) {
	byState = map[host.State]int{}
	for _, r := range t.records {
		byState[r.State]++
		drifting += min(len(r.drift), 1)
	}
	return t.kind, byState, drifting
}

// newID is short enough to be part of a link's name.
func newID() string { return strings.ToLower(rand.Text()[:8]) }
