package network

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// After a restore from an old backup, the host has things that no plan knows.

func TestAForgottenSubnetMakesWayForItsSuccessor(t *testing.T) {
	t.Parallel()
	for _, mode := range []Mode{VXLAN, Bridged} {
		r, v := newRig(t), plan("vp", mode)
		forgotten := addPort(&v, 0, "10.0.1.10")
		r.ensure(v)
		r.run(r.inside(v), "ip link add br-operator type bridge")
		hostEnd := v.Subnets[0].hostEnd()

		r.restart()
		v.Subnets[0].ID, v.Ports = newID(), nil
		port := addPort(&v, 0, "10.0.1.11")
		assert.Contains(t, r.CheckVPC(v), "interface "+Subnet{ID: forgotten.SubnetID}.Bridge()+" belongs to no subnet (in netns)")
		r.ensure(v)
		require.Empty(t, r.problems(v))
		r.serve(r.inside(v), 80)
		r.connect(r.guest(v, port), "169.254.169.254:80")
		assert.NotContains(t, r.run(r.ns, "ip link"), hostEnd)
		r.run(r.inside(v), "ip link show br-operator; ip link show "+forgotten.Tap())
	}
}

func TestAForgottenFloatingIPDoesNotLeadToAnotherVPC(t *testing.T) {
	t.Parallel()
	r, forgotten, v := newRig(t), plan("vp-a", VXLAN), plan("vp-b", VXLAN)
	internet, transit := newInternet(r), ip("169.254.64.1")
	forgotten.Mappings = []Mapping{{Address: ip("192.0.2.40"), Transit: transit, Guest: addPort(&forgotten, 0, "10.0.1.10").IP}}
	r.ensure(forgotten)

	r.restart()
	v.Subnets[0].VNI++
	port := addPort(&v, 0, "10.0.1.11")
	v.Mappings = []Mapping{{Protocol: TCP, Address: ip("192.0.2.1"), Port: 2080, Transit: transit, Guest: port.IP, GuestPort: 80}}
	r.ensure(v)
	require.Empty(t, r.problems(v))
	r.serve(r.guest(v, port), 80)
	r.connect(internet, "192.0.2.1:2080")
	r.unreachable(internet, "192.0.2.40:2080")
	assert.NotContains(t, r.hostState(), "192.0.2.40")
}
