package provider

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"drover/internal/store"
)

// The stored format. Values are JSON unless it says otherwise.
const (
	formatOwner   = "drover provider"
	formatVersion = 1

	labelKey      = "label"    // the provider's label, as text
	identityKey   = "identity" // a random word that tells this state's operation ids from another's
	restoredKey   = "restored" // present from a restore until the audit
	historyPrefix = "history/" // + a page number: Events
	machinePrefix = "machine/" // + id: a storedMachine
	profilePrefix = "profile/" // + a hash of the value: a Profile
	blobPrefix    = "blob/"    // + id: the sealed bootstrap blob of a machine that is configuring
	slotPrefix    = "slot/"    // + slot: its generation, once it has been healed
	sparePrefix   = "spare/"   // + id: a spare
)

// storedMachine names its profile, which a free slot lacks: that follows its offering.
type storedMachine struct {
	*Machine
	Profile string `json:"profile,omitempty"`
}

func (m *Machine) stored() (store.Change, error) {
	record := storedMachine{Machine: m}
	if m.occupied() {
		record.Profile = m.Profile.key
	}
	value, err := json.Marshal(record)
	return store.Change{Key: machinePrefix + m.ID, Value: value}, err
}

// stored also gives the profile its key.
func (p *Profile) stored() (store.Change, error) {
	value, err := json.Marshal(p)
	sum := sha256.Sum256(value)
	p.key = hex.EncodeToString(sum[:8])
	return store.Change{Key: profilePrefix + p.key, Value: value}, err
}

// scan decodes the records under a prefix.
func scan[T any](s store.Store, prefix string, visit func(name string, record *T) error) error {
	return s.Scan(prefix, func(key string, value []byte) error {
		record := new(T)
		err := json.Unmarshal(value, record)
		if err == nil {
			err = visit(strings.TrimPrefix(key, prefix), record)
		}
		if err != nil {
			return fmt.Errorf("record %q is damaged: %w", key, err)
		}
		return nil
	})
}

func (p *Provider) load() (machines []*Machine, err error) {
	if err := store.ClaimFormat(p.cfg.Store, formatOwner, formatVersion); err != nil {
		return nil, err
	}
	profiles, err := p.loadProfiles()
	if err != nil {
		return nil, err
	}
	occupied := false
	err = scan(p.cfg.Store, machinePrefix, func(id string, record *storedMachine) error {
		m := cmp.Or(record.Machine, &Machine{})
		m.ID, m.Profile = id, profiles[record.Profile]
		if m.occupied() && m.Profile == nil {
			return errors.New("its profile is missing")
		}
		machines, occupied = append(machines, m), occupied || m.occupied()
		return nil
	})
	if err == nil {
		err = errors.Join(p.loadSpares(), p.loadHistory(), p.loadOrigin())
	}
	if err == nil {
		err = p.claimLabel(occupied || len(p.spares.byID) > 0)
	}
	return machines, err
}

// loadOrigin learns where the state comes from, and gives a new one its identity.
func (p *Provider) loadOrigin() error {
	restored, err := p.cfg.Store.Get(restoredKey)
	if err != nil {
		return err
	}
	identity, err := p.cfg.Store.Get(identityKey)
	if err == nil && identity == nil {
		identity = []byte(randomWord(6))
		err = p.cfg.Store.Commit(store.Change{Key: identityKey, Value: identity})
	}
	p.identity, p.restored = string(identity), restored != nil
	return err
}

// loadProfiles returns the stored profiles, and stores those of today's offerings.
func (p *Provider) loadProfiles() (map[string]*Profile, error) {
	profiles := map[string]*Profile{}
	err := scan(p.cfg.Store, profilePrefix, func(key string, profile *Profile) error {
		profile.key, profiles[key] = key, profile
		return nil
	})
	for _, offering := range p.offerings {
		var change store.Change
		if err == nil {
			change, err = offering.stored()
		}
		if err == nil && profiles[offering.key] == nil {
			err = p.cfg.Store.Commit(change)
		}
	}
	return profiles, err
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
		change, err := m.stored()
		if err != nil {
			return err
		}
		changes = append(changes, change)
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
	return generations, scan(p.cfg.Store, slotPrefix, func(slot string, generation *int) error {
		generations[slot] = *generation
		return nil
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
