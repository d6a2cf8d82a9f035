package provider

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"drover/internal/store"
)

// The stored format: a Machine as JSON under machinePrefix and its id, and while it is configuring,
// its sealed bootstrap blob under blobPrefix and its id. A slot that has been healed has its generation under slotPrefix,
// and a spare is JSON under sparePrefix.
const (
	formatOwner   = "drover provider"
	formatVersion = 1
	labelKey      = "label"
	machinePrefix = "machine/"
	sparePrefix   = "spare/"
	slotPrefix    = "slot/"
	blobPrefix    = "blob/"
)

func (p *Provider) load() ([]*Machine, error) {
	if err := store.ClaimFormat(p.cfg.Store, formatOwner, formatVersion); err != nil {
		return nil, fmt.Errorf("open the state: %w", err)
	}
	var machines []*Machine
	profiles := map[string]*Profile{}
	occupied := false
	err := p.cfg.Store.Scan(machinePrefix, func(key string, value []byte) error {
		m, err := decodeMachine(strings.TrimPrefix(key, machinePrefix), value, profiles)
		if err != nil {
			return fmt.Errorf("record %q is damaged: %w", key, err)
		}
		machines, occupied = append(machines, m), occupied || m.occupied()
		return nil
	})
	if err == nil {
		err = p.loadSpares()
	}
	if err == nil {
		err = p.claimLabel(occupied || len(p.spares.byID) > 0)
	}
	if err != nil {
		return nil, fmt.Errorf("load the state: %w", err)
	}
	return machines, nil
}

// claimLabel refuses a new label while there are VMs under the old one, which would double the quota and strand them.
func (p *Provider) claimLabel(occupied bool) error {
	label, err := p.cfg.Store.Get(labelKey)
	if err != nil || string(label) == p.cfg.Label {
		return err
	}
	if occupied {
		return fmt.Errorf("it holds machines of provider %q, not %q: correct --provider or --state", label, p.cfg.Label)
	}
	return p.cfg.Store.Commit(store.Change{Key: labelKey, Value: []byte(p.cfg.Label)})
}

// decodeMachine makes machines with equal profiles share one.
func decodeMachine(id string, value []byte, profiles map[string]*Profile) (*Machine, error) {
	m := &Machine{ID: id}
	record := struct {
		*Machine
		Profile json.RawMessage `json:"profile"`
	}{Machine: m}
	if err := json.Unmarshal(value, &record); err != nil || !m.occupied() {
		return m, err
	}
	if m.Profile = profiles[string(record.Profile)]; m.Profile != nil {
		return m, nil
	}
	m.Profile = &Profile{}
	profiles[string(record.Profile)] = m.Profile
	return m, json.Unmarshal(record.Profile, m.Profile)
}

// copyOf returns a machine to change and save, which is unlisted if the id is unknown. The caller holds its lock.
func (p *Provider) copyOf(id string) *Machine {
	if m := p.fleet.get(id); m != nil {
		return new(*m)
	}
	return &Machine{ID: id}
}

// commit makes machines durable, together with other changes, and only then visible. The caller holds their locks.
func (p *Provider) commit(changes []store.Change, machines ...*Machine) error {
	for _, m := range machines {
		record := *m
		if !m.occupied() {
			record.Profile = nil // a free slot follows its offering
		}
		value, err := json.Marshal(&record)
		if err != nil {
			return err
		}
		changes = append(changes, store.Change{Key: machinePrefix + m.ID, Value: value})
	}
	if err := p.cfg.Store.Commit(changes...); err != nil {
		return fmt.Errorf("save the state of %s: %w", machines[0].ID, err)
	}
	for _, m := range machines {
		p.fleet.publish(m)
	}
	return nil
}

func (p *Provider) save(m *Machine, others ...store.Change) error { return p.commit(others, m) }

// update saves a changed copy of a machine.
func (p *Provider) update(id string, change func(*Machine), others ...store.Change) error {
	defer p.lock(id)()
	m := p.copyOf(id)
	change(m)
	return p.save(m, others...)
}

// generationOf records that id is the current machine of its slot.
func generationOf(id string) store.Change {
	slot, generation := splitID(id)
	return store.Change{Key: slotPrefix + slot, Value: []byte(strconv.Itoa(generation))}
}

func (p *Provider) loadGeneration(slot string) (int, error) {
	value, err := p.cfg.Store.Get(slotPrefix + slot)
	if err != nil || value == nil {
		return 0, err
	}
	return strconv.Atoi(string(value))
}

func (p *Provider) loadGenerations() (map[string]int, error) {
	generations := map[string]int{}
	return generations, p.cfg.Store.Scan(slotPrefix, func(key string, value []byte) (err error) {
		generations[strings.TrimPrefix(key, slotPrefix)], err = strconv.Atoi(string(value))
		return err
	})
}

// forget erases a record. The caller holds its lock.
func (p *Provider) forget(id string) error {
	if err := p.cfg.Store.Commit(store.Change{Key: machinePrefix + id}); err != nil {
		return err
	}
	p.fleet.remove(id)
	return nil
}

func (p *Provider) sealBlob(m *Machine, blob []byte) store.Change {
	return store.Change{Key: blobPrefix + m.ID, Value: p.cfg.Sealer.Seal(blob, m.Last.ID)}
}

func (p *Provider) unsealBlob(m *Machine) ([]byte, error) {
	blob, err := p.cfg.Store.Get(blobPrefix + m.ID)
	if err == nil {
		blob, err = p.cfg.Sealer.Unseal(blob, m.Last.ID)
	}
	if err != nil {
		return nil, fmt.Errorf("read the stored bootstrap blob: %w", err)
	}
	return blob, nil
}

func eraseBlob(m *Machine) store.Change { return store.Change{Key: blobPrefix + m.ID} }
