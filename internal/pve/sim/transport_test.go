package sim_test

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
)

func TestTransportRefusals(t *testing.T) {
	c := start(t, sim.Config{})
	const form = "application/x-www-form-urlencoded"
	for _, tc := range []struct {
		method, contentType string
		body                io.Reader
		want                string
	}{
		{"PUT", form, io.MultiReader(strings.NewReader("cores=2")), "501 chunked transfer encoding not supported"},
		{"DELETE", form, strings.NewReader("purge=1"), "501 Unexpected content for method 'DELETE'"},
		{"PUT", form, strings.NewReader(strings.Repeat("x", 512<<10+1)), "501 for data too large"},
		{"PUT", "text/plain", strings.NewReader("x"), `506 upload Content-Type "text/plain" not implemented`},
		{"PATCH", form, nil, "501 method 'PATCH' not available"},
	} {
		r, err := c.send(tc.method, template+"/config", tc.contentType, tc.body)
		require.NoError(t, err)
		assert.Equal(t, tc.want, r.Status)
		assert.Equal(t, tc.want[4:], r.Body)
		assert.True(t, r.closed)
	}
}

func TestErrorForms(t *testing.T) {
	c := start(t, sim.Config{})
	missing := "Configuration file 'nodes/pve1/qemu-server/100.conf' does not exist"
	r := c.do("GET " + vm100 + "/config")
	assert.Equal(t, "500 "+missing, r.Status)
	assert.JSONEq(t, fmt.Sprintf(`{"data":null,"message":"%s\n"}`, missing), r.Body)

	r = c.as(sim.Token{ID: c.Token().ID, Secret: "wrong"}).do("GET /nothing")
	assert.Equal(t, reply{Status: "401 Authentication failed!", closed: true}, r)
	c.fails("501 Method 'GET /nothing' not implemented", "GET /nothing")
	c.fails("501 Method 'GET /a", "GET /a%0D%0AX-Injected:%201")

	r = c.do("POST "+template+"/clone", "tags=a&full=true&name=a_b")
	assert.Equal(t, "400 Parameter verification failed.", r.Status)
	assert.Equal(t, map[string]string{
		"newid": "property is missing and it is not optional",
		"tags":  "property is not defined in schema and the schema does not allow additional properties",
		"full":  "type check ('boolean') failed - got 'true'",
		"name":  "invalid format - value does not look like a valid DNS name",
	}, r.Errors)
	assert.Contains(t, c.do("PUT "+template+"/config", "tags=a;b").Errors, "b", "a bare semicolon splits the form")

	// Permission comes before forwarding, and forwarding before the schema.
	require.NoError(t, c.SetNodeDown("pve3", true))
	c.as(c.Token()).fails("403 Permission check failed (/vms/100, VM.Audit)", "GET /nodes/pve3/qemu/100/config?x=1")
	assert.Equal(t, reply{Status: "595 No route to host", closed: true}, c.do("GET /nodes/pve3/qemu/100/config?x=1"))
}

func TestOldHTTPServer(t *testing.T) {
	c := start(t, sim.Config{OldHTTP: true})
	assert.JSONEq(t, `{"data":null}`, c.do("GET "+vm100+"/config").Body)
	c.fails("501 for data too large", "PUT "+template+"/config", strings.Repeat("x", 64<<10+1))
}

func TestJSONBodies(t *testing.T) {
	c := start(t, sim.Config{})
	r, err := c.send("PUT", template+"/config", "application/json", strings.NewReader(`{"cores":4,"sockets":"2","onboot":true,"memory":2048}`))
	require.NoError(t, err)
	assert.JSONEq(t, `{"data":null}`, r.Body)
	assert.Subset(t, c.get(template+"/config"), map[string]any{"cores": 4.0, "sockets": 2.0, "onboot": 1.0, "memory": "2048"})
}

func TestEachNodeHasItsOwnCertificateAndNoHTTP2(t *testing.T) {
	c := start(t, sim.Config{})
	c.tls.NextProtos = []string{"h2", "http/1.1"}
	for i, base := range c.URLs() {
		u, err := url.Parse(base)
		require.NoError(t, err)
		conn, err := tls.Dial("tcp", u.Host, c.tls)
		require.NoError(t, err)
		state := conn.ConnectionState()
		conn.Close()
		assert.Empty(t, state.NegotiatedProtocol)
		assert.NoError(t, state.PeerCertificates[0].VerifyHostname(c.Nodes()[i]))
		assert.Equal(t, fmt.Sprintf("%X", sha256.Sum256(state.PeerCertificates[0].Raw)), strings.ReplaceAll(c.Fingerprints()[i], ":", ""))
	}
	assert.NotEqual(t, c.Fingerprints()[0], c.Fingerprints()[1])
}

func TestThreeSlowCallsStallANode(t *testing.T) {
	c := start(t, paced(func(l *sim.Latencies) { l.VMLock = time.Hour }))
	release, err := c.HoldVMLock(9000)
	require.NoError(t, err)
	c.SetLatencies(func(l *sim.Latencies) { l.Hop = 200 * time.Millisecond })
	var calls sync.WaitGroup
	for range 3 {
		calls.Go(func() { c.fails("596 Connection timed out", "PUT "+template+"/config", "cores=7") })
	}
	calls.Wait()
	c.until(func() bool { return c.do("GET /nodes/pve1/status").Status == "596 Connection timed out" })
	c.SetLatencies(func(l *sim.Latencies) { l.Hop = time.Minute })
	c.ok("GET /nodes/pve2/status")

	release()
	c.until(func() bool { return c.get(template + "/config")["cores"] == 7.0 })
}
