package rig

import (
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"drover/api/capacity"
	"drover/internal/testenv"
)

// Provider is a running `drover provider` with a plaintext client.
type Provider struct {
	*Process
	capacity.CapacityProviderClient
	Conn              *grpc.ClientConn
	Addr, MetricsAddr string
	StatePath         string
	args              []string
}

// ProviderCommand is `drover provider` on ports of its own choosing.
func ProviderCommand(t testing.TB, args ...string) *exec.Cmd {
	fixed := []string{"provider", "--addr", "127.0.0.1:0", "--metrics-addr", "127.0.0.1:0"}
	return exec.Command(testenv.Binary(t, "drover"), append(fixed, args...)...)
}

// StartProvider waits until a provider with a new state file serves.
func StartProvider(t testing.TB, args ...string) *Provider {
	t.Helper()
	p := &Provider{StatePath: filepath.Join(t.TempDir(), "state.db")}
	p.args = append([]string{"--state", p.StatePath}, args...)
	p.start(t)
	return p
}

// StartStandby waits until a provider stands by behind another. Its arguments name the state.
func StartStandby(t testing.TB, args ...string) *Provider {
	t.Helper()
	p := &Provider{args: args}
	p.startUntil(t, "standing by")
	return p
}

// Restart kills the provider, if it still runs, and starts it on the same state. Later flags override earlier ones.
func (p *Provider) Restart(moreArgs ...string) {
	p.t.Helper()
	p.Kill()
	p.args = append(p.args, moreArgs...)
	p.start(p.t)
}

func (p *Provider) start(t testing.TB) {
	t.Helper()
	p.startUntil(t, "serving CapacityProvider")
}

func (p *Provider) startUntil(t testing.TB, message string) {
	t.Helper()
	p.Process = Start(t, ProviderCommand(t, p.args...))
	serving := p.AwaitLog(`msg="` + message + `" addr=(\S+) .*metrics_addr=(\S+)\n`)
	p.Addr, p.MetricsAddr = serving[1], serving[2]
	p.Conn = p.Dial(t)
	p.CapacityProviderClient = capacity.NewCapacityProviderClient(p.Conn)
}

// Dial opens one more connection.
func (p *Provider) Dial(t testing.TB) *grpc.ClientConn {
	conn, err := grpc.NewClient(p.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// HTTP fetches a path from the metrics port.
func (p *Provider) HTTP(path string) (status int, body string) {
	p.t.Helper()
	reply, err := http.Get("http://" + p.MetricsAddr + path)
	require.NoError(p.t, err)
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	require.NoError(p.t, err)
	return reply.StatusCode, string(content)
}

// Metric is the value of a series, written without its prefix.
func (p *Provider) Metric(series string) float64 {
	p.t.Helper()
	_, page := p.HTTP("/metrics")
	match := regexp.MustCompile(`(?m)^bigfleet_proxmox_` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(page)
	require.NotNil(p.t, match, "no series %s", series)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(p.t, err)
	return value
}

// Drover runs a command of `drover` to its end, and returns its exit code and output.
func Drover(t testing.TB, args ...string) (code int, output string) {
	t.Helper()
	p := Start(t, exec.Command(testenv.Binary(t, "drover"), args...))
	return p.Wait(), p.Log()
}
