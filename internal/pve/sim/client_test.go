package sim_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"drover/internal/pve/sim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	template = "/nodes/pve1/qemu/9000"
	vm100    = "/nodes/pve1/qemu/100"
)

// client speaks plain HTTP to a cluster, as curl would.
type client struct {
	*sim.Cluster
	t     *testing.T
	http  *http.Client
	tls   *tls.Config
	base  string
	token sim.Token
}

type reply struct {
	Status  string // the code and the reason phrase
	Body    string
	Data    any
	Errors  map[string]string
	Total   int
	Message string
	closed  bool
}

// start returns a client with the admin token.
func start(t *testing.T, cfg sim.Config) client {
	t.Parallel()
	cluster, err := sim.Start(cfg)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(cluster.CAPEM()))
	trust := &tls.Config{RootCAs: roots}
	transport := &http.Transport{TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: true, IdleConnTimeout: time.Second}
	t.Cleanup(cluster.Close)
	t.Cleanup(transport.CloseIdleConnections)
	return client{cluster, t, &http.Client{Transport: transport}, trust, cluster.URL(), cluster.AdminToken()}
}

func (c client) as(token sim.Token) client {
	c.token = token
	return c
}

func (c client) send(method, path, contentType string, body io.Reader) (reply, error) {
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.base+path, body)
	if err != nil {
		return reply{}, err
	}
	req.Header.Set("Authorization", "PVEAPIToken="+c.token.Value())
	req.Header.Set("Content-Type", contentType)
	resp, err := c.http.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	raw, err := io.ReadAll(resp.Body)
	r := reply{Status: resp.Status, Body: string(raw), closed: resp.Close}
	if err == nil && resp.Header.Get("Content-Type") == "application/json;charset=UTF-8" {
		err = json.Unmarshal(raw, &r)
	}
	return r, err
}

// do sends "METHOD /path" with a form.
func (c client) do(call string, form ...string) reply {
	c.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	r, err := c.send(method, path, "application/x-www-form-urlencoded", strings.NewReader(strings.Join(form, "&")))
	require.NoError(c.t, err)
	return r
}

func (c client) ok(call string, form ...string) any {
	c.t.Helper()
	r := c.do(call, form...)
	require.Equal(c.t, "200 OK", r.Status, "%s: %s", call, r.Body)
	return r.Data
}

func (c client) get(path string) map[string]any {
	c.t.Helper()
	return c.ok("GET " + path).(map[string]any)
}

func (c client) fails(status, call string, form ...string) {
	c.t.Helper()
	assert.Equal(c.t, status, c.do(call, form...).Status, "%s %v", call, form)
}

func (c client) until(condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "the condition never held")
	}
}

func taskPath(upid any) string {
	return fmt.Sprintf("/nodes/%s/tasks/%s", strings.Split(upid.(string), ":")[1], url.PathEscape(upid.(string)))
}

func (c client) wait(upid any) string {
	c.t.Helper()
	var status map[string]any
	c.until(func() bool {
		status = c.get(taskPath(upid) + "/status")
		return status["status"] == "stopped"
	})
	return status["exitstatus"].(string)
}

// ends runs a task and checks its exit status.
func (c client) ends(exitStatus, call string, form ...string) {
	c.t.Helper()
	require.Equal(c.t, exitStatus, c.wait(c.ok(call, form...)), "%s %v", call, form)
}

func (c client) clone100() {
	c.ends("OK", "POST "+template+"/clone", "newid=100&name=worker&pool=drover")
}

func (c client) run100() {
	c.clone100()
	c.ends("OK", "POST "+vm100+"/status/start")
}

// resource returns a VM's row in cluster/resources, or nil.
func (c client) resource(vmid int) map[string]any {
	for _, row := range c.ok("GET /cluster/resources?type=vm").([]any) {
		if row := row.(map[string]any); row["vmid"] == float64(vmid) {
			return row
		}
	}
	return nil
}

func (c client) awaitPaused(n int) { c.until(func() bool { return len(c.PausedClones()) == n }) }

func paced(change func(*sim.Latencies)) sim.Config {
	l := sim.Fast()
	change(l)
	return sim.Config{Latencies: l}
}
