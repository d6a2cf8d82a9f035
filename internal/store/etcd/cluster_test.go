package etcd

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzURL(f *testing.F) {
	f.Add("etcd://a:2379, [::1]:2379/drover/lab/")
	f.Add("etcd://user:hunter2@a:2379/drover")
	f.Add("etcd://a/")
	f.Fuzz(func(t *testing.T, url string) {
		cluster, err := New(Config{URL: url})
		if err != nil {
			require.False(t, strings.Contains(url, "@") && strings.Contains(err.Error(), "@"), "credentials are not quoted")
			return
		}
		require.Regexp(t, `(?s)^/[^/](.*[^/])?/$`, cluster.prefix)
		for _, member := range cluster.config.Endpoints {
			_, _, err := net.SplitHostPort(member)
			require.NoError(t, err)
		}
	})
}
