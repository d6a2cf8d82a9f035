package link

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func FuzzNestedAttributes(f *testing.F) {
	f.Add([]byte("bridge"), []byte{1})
	f.Fuzz(func(t *testing.T, other, value []byte) {
		if len(other)+len(value) > 60<<10 {
			t.Skip("an attribute's length has 16 bits")
		}
		info := nl.NewRtAttr(unix.IFLA_LINKINFO|unix.NLA_F_NESTED, nil)
		info.AddRtAttr(nl.IFLA_INFO_KIND, other)
		info.AddRtAttr(nl.IFLA_INFO_DATA, nil).AddRtAttr(7, value)
		require.Equal(t, string(value), string(nested(info.Serialize(), unix.IFLA_LINKINFO, nl.IFLA_INFO_DATA, 7)))
		require.Nil(t, nested(info.Serialize(), unix.IFLA_LINKINFO, nl.IFLA_INFO_DATA, 8))
	})
}
