package hosts

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

func TestCreateRestoresFromAWarmImage(t *testing.T) {
	t.Parallel()
	image := testenv.TinyGuest(t)
	f := rig.StartFleet(t, roomy)
	f.AddImage("tiny", image, "warm: true")
	s := contract.Shard{T: t, Client: f.StartProvider(tinyType, 1, noKubernetes...)}
	h := f.Hosts["a"]
	rig.Eventually(t, "a warm image", func() (bool, string) {
		warm, err := h.WarmImages().List(h.Context())
		return len(warm) == 1 && warm[0].State == host.Running, fmt.Sprint(warm, err)
	})

	id := s.In()[0]
	s.Walk(id, contract.Create)
	vm := vmsOn(h)[0]
	require.NotEmpty(t, vm.WarmImage, vm.ColdBecause)
	s.Walk(id, contract.Configure, contract.Drain, contract.Delete)
	require.Empty(t, vmsOn(h))
}
