package provider

import (
	"fmt"
	"strconv"
	"strings"
)

// A slot is a place in an offering, such as lab/OnDemand/small/pve1/007. That is also the id of its first machine.
// Each machine that is retired from it is followed by one of the next generation: 007-1, 007-2 and so on.

func splitID(id string) (slot string, generation int) {
	dash := strings.LastIndexByte(id, '-')
	if generation, err := strconv.Atoi(id[dash+1:]); err == nil && dash >= 0 {
		return id[:dash], generation
	}
	return id, 0
}

func joinID(slot string, generation int) string {
	if generation == 0 {
		return slot
	}
	return slot + "-" + strconv.Itoa(generation)
}

// idPrefix begins the id of every machine of an offering.
func (p *Provider) idPrefix(profile *Profile) string {
	return p.cfg.Label + "/OnDemand/" + profile.Type.Name + "/" + profile.Zone + "/"
}

// offeringOf is nil for an id whose type and zone are not on offer.
func (p *Provider) offeringOf(id string) *Offering {
	return p.offerings[id[:strings.LastIndexByte(id, '/')+1]]
}

// showStored publishes the stored machines. One with a VM always stays, even beyond its quota or without an offering.
func (p *Provider) showStored(stored []*Machine) {
	for _, m := range stored {
		if !m.occupied() {
			m.State = unlisted // until offerFreeSlots
		} else if offering := p.offeringOf(m.ID); offering != nil && offering.Type.sameSize(m.Profile.Type) {
			m.Profile = &offering.Profile // otherwise a VM keeps the size it was made with
		}
		p.fleet.publish(m)
	}
}

// offerFreeSlots fills what is left of each quota. A free slot is stored only once it is used.
func (p *Provider) offerFreeSlots() error {
	generations, err := p.loadGenerations()
	if err != nil {
		return err
	}
	// A commit that failed to heal a slot may have moved its generation on all the same.
	taken := map[string]bool{}
	occupants, _ := p.List(Filter{})
	for _, m := range occupants {
		slot, _ := splitID(m.ID)
		taken[slot] = true
	}
	for i := range p.cfg.Offerings {
		offering := &p.cfg.Offerings[i]
		prefix := p.idPrefix(&offering.Profile)
		for index := 0; p.fleet.size(offering) < offering.Count; index++ {
			slot := fmt.Sprintf("%s%03d", prefix, index)
			if m := p.copyOf(joinID(slot, generations[slot])); !taken[slot] {
				m.State, m.Profile = Speculative, &offering.Profile
				p.fleet.publish(m)
			}
		}
	}
	p.fleet.recountUnlisted()
	return nil
}

// vacate frees the slot of a machine whose VM is gone, or withdraws it if the quota has no room for it.
// The caller holds lockQuota until the machine is published.
func (p *Provider) vacate(m *Machine) {
	m.Ref, m.CreatedBy = "", ""
	if offering := p.offeringOf(m.ID); offering != nil && p.fleet.size(offering) <= offering.Count {
		m.State, m.Profile = Speculative, &offering.Profile
	} else {
		m.State, m.Profile = unlisted, nil
	}
}

// lockQuota makes slots leave an offering that is over its count one at a time. It is taken before a machine's lock.
func (p *Provider) lockQuota(id string) (unlock func()) {
	if offering := p.offeringOf(id); offering == nil || p.fleet.size(offering) <= offering.Count {
		return func() {}
	}
	p.quota.Lock()
	return p.quota.Unlock
}
