package provider

import (
	"fmt"
	"strconv"
	"strings"
)

// Profile is what a machine offers. Machines share it and it never changes.
type Profile struct {
	Type         InstanceType      `json:"type"`
	Zone         string            `json:"zone"`
	PricePerHour float64           `json:"price_per_hour"`
	Resources    map[string]string `json:"resources,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
}

// Offering is a quota of machines with one profile. No two offerings have the same type and zone.
type Offering struct {
	Profile
	Count int
}

// Allocatable is the whole of a machine, in Kubernetes quantities.
func (t InstanceType) Allocatable() map[string]string {
	memory := strconv.Itoa(t.MemoryMiB) + "Mi"
	if t.MemoryMiB%1024 == 0 {
		memory = strconv.Itoa(t.MemoryMiB/1024) + "Gi"
	}
	return map[string]string{"cpu": strconv.Itoa(t.VCPU), "memory": memory}
}

// idPrefix begins the id of every machine of an offering.
func (p *Provider) idPrefix(profile *Profile) string {
	return p.cfg.Label + "/OnDemand/" + profile.Type.Name + "/" + profile.Zone + "/"
}

// offeringOf is nil for an id whose type and zone are not on offer.
func (p *Provider) offeringOf(id string) *Offering {
	return p.offerings[id[:strings.LastIndexByte(id, '/')+1]]
}

// lay publishes the stored machines under today's offerings. An occupied slot always stays, even beyond its quota
// or without an offering; free slots fill what is left of each quota. A free slot is stored only once it is used.
func (p *Provider) lay(stored []*Machine) {
	vacant := map[string]*Machine{}
	for _, m := range stored {
		if !m.occupied() {
			vacant[m.ID] = m
			continue
		}
		// A VM keeps the size it was made with.
		if offering := p.offeringOf(m.ID); offering != nil && offering.Type.sameSize(m.Profile.Type) {
			m.Profile = &offering.Profile
		}
		p.fleet.publish(m)
	}
	for i := range p.cfg.Offerings {
		offering := &p.cfg.Offerings[i]
		prefix := p.idPrefix(&offering.Profile)
		for index := 0; p.fleet.size(offering) < offering.Count; index++ {
			id := fmt.Sprintf("%s%03d", prefix, index)
			if p.fleet.get(id) != nil {
				continue
			}
			m := vacant[id]
			if m == nil {
				m = &Machine{ID: id}
			}
			delete(vacant, id)
			m.State, m.Profile = Speculative, &offering.Profile
			p.fleet.publish(m)
		}
	}
	for _, m := range vacant {
		p.fleet.publish(&Machine{ID: m.ID, Marks: m.Marks})
	}
}

// vacate returns a slot whose VM is gone to its offering, or withdraws it if the quota has no room for it.
// The caller holds p.quota until the machine is published.
func (p *Provider) vacate(m *Machine) {
	m.Ref, m.CreatedBy = "", ""
	if offering := p.offeringOf(m.ID); offering != nil && p.fleet.size(offering) <= offering.Count {
		m.State, m.Profile = Speculative, &offering.Profile
	} else {
		m.State, m.Profile = unlisted, nil
	}
}

func (t InstanceType) sameSize(other InstanceType) bool {
	return t.VCPU == other.VCPU && t.MemoryMiB == other.MemoryMiB
}
