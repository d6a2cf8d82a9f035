package secrets

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/netns"
	"drover/test/rig"
)

func (s *search) readHost(h *rig.Host) {
	for _, path := range []string{"/vms", "/images", "/subnets", "/vpcs", "http://" + h.MetricsAddr + "/metrics"} {
		status, reply := h.Request("GET", path, "")
		require.Equal(s.t, http.StatusOK, status)
		s.saw(path, reply)
	}
	backup, err := h.Backup(h.Context())
	require.NoError(s.t, err)
	s.readBackup(backup)
	s.saw("the agent's log", h.Log())
	s.readFiles(h.Path("data"), "token")
	s.readFiles(h.Path("run"), "/metadata/", "/guests/")
}

// serveImages answers on the host's loopback, well and badly.
func serveImages(t *testing.T, h *rig.Host, content []byte, signature string) (address string) {
	var listener net.Listener
	require.NoError(t, netns.Do(h.Namespace, func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	t.Cleanup(func() { listener.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/good":
				_, _ = w.Write(content)
			case "/loop":
				http.Redirect(w, r, "/loop?signature="+signature, http.StatusFound)
			case "/astray":
				http.Redirect(w, r, "http://127.0.0.1:1/?signature="+signature, http.StatusFound)
			case "/garbled":
				w.Header().Set("Location", "http://%zz/?signature="+signature)
				w.WriteHeader(http.StatusFound)
			default:
				http.Error(w, r.Header.Get("Authorization")+" "+r.URL.String(), http.StatusForbidden)
			}
		}))
	}()
	return listener.Addr().String()
}

func TestAgentKeepsSecrets(t *testing.T) {
	t.Parallel()
	s := newSearch(t)
	h := rig.StartHost(t, "logger: {level: debug}\ndispatcher: {timeout_seconds: 0}")
	s.plant(h.Token())
	call := func(want int, method, path, body string) {
		t.Helper()
		status, reply := h.Request(method, path, body)
		require.Equal(t, want, status, s.saw(method+" "+path, reply))
	}
	stranger, wrongToken := *h.Client, s.marker("wrongToken")
	stranger.Token = func() string { return wrongToken }
	_, err := stranger.Backup(h.Context())
	require.Equal(t, http.StatusUnauthorized, host.StatusOf(err), s.saw("a refusal", err))

	content, password, signature := make([]byte, 1<<16), s.marker("urlPassword"), s.marker("signature")
	server := serveImages(t, h, content, signature)
	image := func(name, source string) string {
		return fmt.Sprintf(`{"name":%q,"source":%q,"sha256":"%x"}`, name, source, sha256.Sum256(content))
	}
	for name, want := range map[string]host.State{"good": host.Running, "loop": host.Failed, "astray": host.Failed, "garbled": host.Failed, "denied": host.Failed} {
		call(202, "POST", "/images", image(name, "http://me:"+password+"@"+server+"/"+name+"?signature="+signature))
		rig.Await(h, h.Images(), name, want)
	}
	for _, source := range []string{"ftp://me:" + password + "@" + server, "http://me:" + password + "/@" + server, "me:" + password + "@" + server, "images/a?signature=" + signature} {
		status, reply := h.Request("POST", "/images", image("bad", source))
		require.Contains(t, []int{400, 422}, status, s.saw("a refusal", reply))
	}

	h.Network("a")
	userData, hash := s.marker("userData"), "$6$salt$"+s.marker("hash")
	encoded := base64.StdEncoding.EncodeToString([]byte("#cloud-config\n# " + userData))
	vm := func(name, metadata string) string {
		return `{"name":"` + name + `","memory":32,"interfaces":[{"subnet":"sn-a","primary":true}],"storage":[{"dev":"vda","image":"good"}],"metadata":` + metadata + `}`
	}
	good := fmt.Sprintf(`{"user_data":%q,"password":%q}`, encoded, hash)
	call(202, "POST", "/vms", vm("vm", good))
	call(409, "POST", "/vms", vm("vm", good))
	for _, bad := range []string{
		`{"user_data":"` + userData + ` is not base64"}`, `{"password":"` + s.marker("clearPassword") + `"}`, `{"password":"` + hash + `\n!"}`,
		`{"sshkey":"-----BEGIN OPENSSH PRIVATE KEY-----\n` + s.marker("privateKey") + `"}`, `{"user_data":["` + encoded + `"]}`, `{"password":` + hash + `}`, `"` + userData + `"`,
	} {
		call(400, "POST", "/vms", vm("bad", bad))
	}
	call(413, "POST", "/vms", vm("bad", `{"user_data":"`+strings.Repeat(encoded, 100_000)+`"}`))
	rig.Await(h, h.VMs(), "vm", host.Running)
	h.Sh("grep -rq '#cloud-config' " + h.Path("run/metadata"))
	s.readHost(h)

	h.Start()
	call(202, "POST", "/vms/vm/stop", "")
	rig.Await(h, h.VMs(), "vm", host.Stopped)
	call(409, "POST", "/vms/vm/exec", `{"argv":["echo","`+userData+`"],"stdin":"`+userData+`"}`)
	call(409, "PUT", "/vms/vm/file?path=/etc/key", userData)
	rig.Unmake(h, h.VMs(), "vm")
	s.readHost(h)
	s.readFiles(h.Path("run"))
}
