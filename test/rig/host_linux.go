package rig

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/netns"
	"drover/internal/testenv"
)

// Host is a network namespace and a directory that stand in for a machine, with `drover-agent` running there.
// It needs testenv.Isolate in TestMain.
type Host struct {
	*Process
	*host.Client
	T testing.TB
	// Dir has run, netns, data and disks, which is the one allowed directory.
	Dir         string
	Namespace   *os.File
	MetricsAddr string
	// Config is YAML for the next Start, beyond the paths. It must not repeat their keys.
	Config string
	// API is the value of the key api for the next Start.
	API string
}

// NewHost makes a host whose agent has not started yet. Whatever runs there is killed when the test ends.
func NewHost(t testing.TB) *Host {
	t.Helper()
	testenv.Root(t)
	testenv.Programs(t, "ip")
	// Not t.TempDir, whose length would push sockets to their short names.
	dir, err := os.MkdirTemp("", "host")
	require.NoError(t, err)
	h := &Host{T: t, Dir: dir, API: "{port: 8080}"}
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	h.Namespace = testenv.Namespace(t, dir, "self")
	t.Cleanup(h.PowerOff)
	require.NoError(t, os.Mkdir(h.Path("disks"), 0o700))
	return h
}

// StartHost is NewHost and Start.
func StartHost(t testing.TB, config string) *Host {
	t.Helper()
	h := NewHost(t)
	h.Config = config
	h.Start()
	return h
}

// Path is below Dir.
func (h *Host) Path(parts ...string) string { return filepath.Join(h.Dir, filepath.Join(parts...)) }

// Launch runs the agent without waiting for it.
func (h *Host) Launch() {
	h.T.Helper()
	config := fmt.Sprintf(`run_dir: run
netns_dir: netns
database: {path: data}
storage: {allowed_dirs: [disks]}
prometheus: {port: 9090}
qemu: {accel: tcg}
api: %s
%s
`, h.API, h.Config)
	require.NoError(h.T, os.WriteFile(h.Path("agent.yml"), []byte(config), 0o600))
	cmd := exec.Command(testenv.Binary(h.T, "drover-agent"), "--config", h.Path("agent.yml"))
	h.Process = startWith(h.T, cmd, func() error { return netns.Do(h.Namespace, cmd.Start) })
}

// Start kills the agent if it runs, starts it, and waits until it serves.
func (h *Host) Start() {
	h.T.Helper()
	if h.Process != nil {
		h.Kill()
	}
	h.Launch()
	serving := h.AwaitLog(`msg="serving the API" addr=(\S+) .* metrics_addr=(\S+)\n`)
	transport := &http.Transport{DialContext: h.Dial}
	h.T.Cleanup(transport.CloseIdleConnections)
	h.MetricsAddr = serving[2]
	h.Client = &host.Client{URL: "http://" + serving[1], HTTP: &http.Client{Transport: transport}, Token: func() string {
		token, _ := os.ReadFile(h.Path("data", "token")) // there is none with auth: none
		return strings.TrimSpace(string(token))
	}}
}

// Dial connects from inside the host.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = netns.Do(h.Namespace, func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Request makes a call as curl would, with the token. A path that is a whole URL is used as it is.
func (h *Host) Request(method, path, body string) (status int, reply string) {
	h.T.Helper()
	if strings.HasPrefix(path, "/") {
		path = h.URL + path
	}
	request, err := http.NewRequest(method, path, strings.NewReader(body))
	require.NoError(h.T, err)
	request.Header.Set("Authorization", "Bearer "+h.Token())
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := h.HTTP.Do(request)
	require.NoError(h.T, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(h.T, err)
	return response.StatusCode, string(content)
}

// Sh runs a shell command in the host's namespace, which must succeed.
func (h *Host) Sh(command string) string {
	h.T.Helper()
	return ShIn(h.T, h.Namespace, command)
}

// ShInVPC runs a shell command in a VPC's namespace, which must succeed.
func (h *Host) ShInVPC(vpc, command string) string {
	h.T.Helper()
	ns, err := netns.Open(h.Path("netns"), vpc)
	require.NoError(h.T, err)
	defer ns.Close()
	return ShIn(h.T, ns, command)
}

// ShIn runs a shell command in a namespace, which must succeed.
func ShIn(t testing.TB, ns *os.File, command string) string {
	t.Helper()
	var output []byte
	err := netns.Do(ns, func() (err error) {
		output, err = exec.Command("sh", "-ec", command).CombinedOutput()
		return err
	})
	require.NoError(t, err, "%s: %s", command, output)
	return string(output)
}

// Children are the processes that the agent has started and that still run: those with a file of this host open.
func (h *Host) Children() map[int]string {
	children := map[int]string{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // the pattern is valid
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); !strings.HasPrefix(target, h.Path("run")+"/") && !strings.HasPrefix(target, h.Path("data")+"/") {
			continue
		}
		pid, _ := strconv.Atoi(strings.Split(descriptor, "/")[2])
		if pid != os.Getpid() && (h.Process == nil || pid != h.Pid()) {
			argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			children[pid] = strings.ReplaceAll(string(argv), "\x00", " ")
		}
	}
	return children
}

// ChildrenLike are the ids of the Children whose command line holds a text.
func (h *Host) ChildrenLike(text string) (pids []int) {
	for pid, argv := range h.Children() {
		if strings.Contains(argv, text) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// PowerOff does what a power cut does: processes, namespaces and the run directory go, and the data stays.
func (h *Host) PowerOff() {
	if h.Process != nil {
		h.Kill()
	}
	Eventually(h.T, "the host's processes to end", func() (bool, string) {
		children := h.Children()
		for pid := range children {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
		}
		return len(children) == 0, fmt.Sprint(children)
	})
	names, _ := os.ReadDir(h.Path("netns")) // there may be none
	for _, name := range names {
		require.NoError(h.T, netns.Unbind(h.Path("netns"), name.Name()))
	}
	require.NoError(h.T, os.RemoveAll(h.Path("run")))
}

// Context ends after the rig's patience.
func (h *Host) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience+time.Minute)
	h.T.Cleanup(cancel)
	return ctx
}

// Reboot is PowerOff, after which the host's own links, routes and firewall are gone too. It does not start the agent.
func (h *Host) Reboot() {
	h.T.Helper()
	h.PowerOff()
	h.Namespace = testenv.Namespace(h.T, h.T.TempDir(), "self")
}

// Command runs a subcommand of `drover-agent` on the host to its end, and returns its exit code and output.
func (h *Host) Command(args ...string) (code int, output string) {
	h.T.Helper()
	cmd := exec.Command(testenv.Binary(h.T, "drover-agent"), append(args, "--config", h.Path("agent.yml"))...)
	p := startWith(h.T, cmd, func() error { return netns.Do(h.Namespace, cmd.Start) })
	return p.Wait(), p.Log()
}
