//go:build linux

package kubernetes

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
)

// serveBusybox offers a container image, since there is no registry. It returns the commands that make it a guest's
// workload and sandbox image. Adding it at run time lets the tests boot the very disk that operators get.
func serveBusybox(t *testing.T, ip string) (install string) {
	testenv.Programs(t, "busybox")
	path, err := exec.LookPath("busybox")
	require.NoError(t, err)
	busybox, err := os.ReadFile(path)
	require.NoError(t, err)
	layer := archive(t, fstest.MapFS{"busybox": {Data: busybox, Mode: 0o755}})
	image := archive(t, fstest.MapFS{
		"layer.tar":     {Data: layer},
		"manifest.json": {Data: []byte(`[{"Config":"config.json","RepoTags":["localhost/busybox:test"],"Layers":["layer.tar"]}]`)},
		"config.json": {Data: fmt.Appendf(nil, `{"architecture":"amd64","os":"linux","config":{"Cmd":["/busybox","sleep","86400"]},
			"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, sha256.Sum256(layer))},
	})

	listener, err := net.Listen("tcp", ip+":0")
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(image) }),
	}}
	server.Start()
	t.Cleanup(server.Close)
	return `curl -fsS ` + server.URL + ` | ctr -n k8s.io images import -
ctr -n k8s.io images tag localhost/busybox:test "$(containerd config dump | sed -n 's/.*sandbox_image = "\(.*\)"/\1/p')"
`
}

func archive(t *testing.T, files fstest.MapFS) []byte {
	var content bytes.Buffer
	w := tar.NewWriter(&content)
	require.NoError(t, w.AddFS(files))
	require.NoError(t, w.Close())
	return content.Bytes()
}

// installPodNetwork stands in for a network add-on. A node is not Ready without one.
const installPodNetwork = `mkdir -p /etc/cni/net.d
echo '{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"bridge","bridge":"cni0","isGateway":true,
	"ipam":{"type":"host-local","subnet":"10.244.0.0/24"}}]}' >/etc/cni/net.d/10-pods.conflist
`
