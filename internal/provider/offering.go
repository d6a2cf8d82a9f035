package provider

import "strconv"

// Profile is what a machine offers. Machines share it and it never changes.
type Profile struct {
	Type         InstanceType      `json:"type"`
	Zone         string            `json:"zone"`
	PricePerHour float64           `json:"price_per_hour"`
	Resources    map[string]string `json:"resources,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`

	key string // under which it is stored
}

// Offering is a quota of machines with one profile. No two offerings have the same type and zone.
type Offering struct {
	Profile
	Count int
	// Spares is how many VMs to keep booted for the next Creates, as far as Count has room for them.
	Spares int
}

// Allocatable is the whole of a machine, in Kubernetes quantities.
func (t InstanceType) Allocatable() map[string]string {
	memory := strconv.Itoa(t.MemoryMiB) + "Mi"
	if t.MemoryMiB%1024 == 0 {
		memory = strconv.Itoa(t.MemoryMiB/1024) + "Gi"
	}
	return map[string]string{"cpu": strconv.Itoa(t.VCPU), "memory": memory}
}

// sameSize gives an imported type of unknown size the benefit of the doubt.
func (t InstanceType) sameSize(other InstanceType) bool {
	return other.VCPU == 0 || t.VCPU == other.VCPU && t.MemoryMiB == other.MemoryMiB
}
