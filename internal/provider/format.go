package provider

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"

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

// generationOf records that id is the current machine of its slot.
func generationOf(id string) store.Change {
	slot, generation := splitID(id)
	return store.Change{Key: slotPrefix + slot, Value: []byte(strconv.Itoa(generation))}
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
