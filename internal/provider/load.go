package provider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"drover/internal/store"
)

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
