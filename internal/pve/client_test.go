package pve

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"drover/internal/pve/sim"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	testTokenID = "drover@pve!provider"
	testSecret  = "5ec4e7aa-0000-4000-8000-000000000001"
	startReply  = `{"data":"UPID:pve1:00000001:00000001:00000001:qmstart:100:drover@pve!provider:"}`
)

var someVM = VM{Node: "pve1", ID: 100}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func answer(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

// raw writes bytes to the connection and closes it, which is the only way to choose a reason phrase.
func raw(reply string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, reply)
			conn.Close()
		}
	}
}

func pinOf(server *httptest.Server) string {
	return fingerprint(sha256.Sum256(server.Certificate().Raw)).String()
}

func configFor(servers ...*httptest.Server) Config {
	config := Config{TokenID: testTokenID, TokenSecret: testSecret, Fingerprints: []string{pinOf(servers[0])}}
	for _, server := range servers {
		config.URLs = append(config.URLs, server.URL)
	}
	return config
}

func connect(t *testing.T, config Config) *Client {
	client, err := New(config)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestURLsAreTakenAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"https://pve1:8006":                "https://pve1:8006/api2/json",
		"HTTPS://PVE1:8006/api2/json/":     "https://pve1:8006/api2/json",
		"https://pve1:8006/#v1:0:18:4::::": "https://pve1:8006/api2/json",
		"pve1":                             "https://pve1:8006/api2/json",
		"[::1]":                            "https://[::1]:8006/api2/json",
		"https://proxy/pve/API2/JSON":      "https://proxy/pve/api2/json",
	} {
		got, err := baseURL(" " + typed + "\n")
		require.NoError(t, err, typed)
		assert.Equal(t, want, got, typed)
	}
}

func TestBadSettingsAreNamedWithoutTheSecret(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"--proxmox-api-url is required":         func(c *Config) { c.URLs = nil },
		"not an HTTPS URL":                      func(c *Config) { c.URLs = []string{"http://pve1"} },
		"must not hold credentials":             func(c *Config) { c.URLs = []string{"https://u:" + testSecret + "@pve1"} },
		"--proxmox-token-id is required":        func(c *Config) { c.TokenID = "" },
		"without the secret":                    func(c *Config) { c.TokenID += "=" + testSecret },
		"a token secret is required":            func(c *Config) { c.TokenSecret = "" },
		"secret alone, on one line":             func(c *Config) { c.TokenFile = writeFile(t, "note\n"+testSecret) },
		"read --proxmox-token-file":             func(c *Config) { c.TokenFile = filepath.Join(t.TempDir(), "absent") },
		"TLS verification material is required": func(c *Config) { c.Fingerprints = nil },
		"read --proxmox-ca-file":                func(c *Config) { c.CAFile = filepath.Join(t.TempDir(), "absent") },
		"holds no PEM certificate":              func(c *Config) { c.CAFile = writeFile(t, testSecret) },
		"not a SHA-256 fingerprint":             func(c *Config) { c.Fingerprints = []string{"AB:CD"} },
	} {
		config := Config{URLs: []string{"pve1"}, TokenID: testTokenID, TokenSecret: testSecret, Fingerprints: []string{strings.Repeat("ab", 32)}}
		spoil(&config)
		_, err := New(config)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), testSecret)
	}
}

func TestServerMustMatchAPinOrTheCA(t *testing.T) {
	server := serve(t, answer(`{"data":{"version":"9.2.11"}}`))
	pin, other := pinOf(server), strings.Repeat("ab", 32)
	ca := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	version := func(url, caFile string, pins ...string) error {
		config := configFor(server)
		config.URLs, config.CAFile, config.Fingerprints = []string{url}, caFile, pins
		_, err := connect(t, config).MajorVersion(t.Context())
		return err
	}

	assert.NoError(t, version(server.URL, ca))
	for _, typed := range []string{pin, " " + strings.ToLower(pin), strings.ReplaceAll(pin, ":", ""), "sha256 Fingerprint=" + pin} {
		assert.NoError(t, version(server.URL, "", other, typed), typed)
	}

	err := version(server.URL, ca, other)
	require.ErrorContains(t, err, "server certificate fingerprint does not match")
	assert.ErrorContains(t, err, pin)
	assert.True(t, IsUntrusted(err))
	assert.False(t, IsTransient(err))

	err = version(strings.Replace(server.URL, "127.0.0.1", "localhost", 1), ca)
	require.ErrorContains(t, err, "a name that is on it")
	assert.True(t, IsUntrusted(err))
}

func TestCAFileIsReadAgain(t *testing.T) {
	server := serve(t, answer(`{"data":{"version":"9.2.11"}}`))
	other, err := sim.Start(sim.Config{})
	require.NoError(t, err)
	other.Close()
	config := configFor(server)
	config.CAFile, config.Fingerprints = writeFile(t, string(other.CAPEM())), nil
	client := connect(t, config)
	versionWith := func(ca string) error {
		require.NoError(t, os.WriteFile(config.CAFile, []byte(ca), 0o600))
		client.Close()
		_, err := client.MajorVersion(t.Context())
		return err
	}

	assert.True(t, IsUntrusted(versionWith(string(other.CAPEM()))))
	assert.NoError(t, versionWith(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
	assert.NoError(t, versionWith(""), "halfway through a rotation the last CA serves")
}

func TestTokenFileWinsAndIsReadAgain(t *testing.T) {
	var header atomic.Value
	config := configFor(serve(t, func(w http.ResponseWriter, r *http.Request) {
		header.Store(r.Header.Get("Authorization"))
		fmt.Fprint(w, `{"data":"100"}`)
	}))
	config.TokenFile = writeFile(t, "first")
	client := connect(t, config)

	for _, step := range []struct{ content, want string }{
		{"\xef\xbb\xbfone \r\n", "one"},
		{"\xff\xfet\x00w\x00o\x00", "two"},
		{"", "two"},
		{testTokenID + "=three\n", "three"},
	} {
		require.NoError(t, os.WriteFile(config.TokenFile, []byte(step.content), 0o600))
		_, err := client.NextID(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "PVEAPIToken="+testTokenID+"="+step.want, header.Load())
	}
}

func TestFailoverNeverRepeatsAWriteThatMayHaveRun(t *testing.T) {
	var calls atomic.Int32
	healthy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		if r.Method == http.MethodGet {
			fmt.Fprint(w, `{"data":105}`)
		} else {
			fmt.Fprint(w, startReply)
		}
	})
	mute, down := serve(t, raw("")), serve(t, nil)
	down.Close()

	_, err := connect(t, configFor(down, healthy)).Start(t.Context(), someVM)
	require.NoError(t, err, "a write that was not sent moves on")
	_, err = connect(t, configFor(mute, healthy)).NextID(t.Context())
	require.NoError(t, err, "a read always moves on")

	calls.Store(0)
	client := connect(t, configFor(mute, healthy))
	_, err = client.Start(t.Context(), someVM)
	assert.True(t, MayHaveRun(err), err)
	assert.Zero(t, calls.Load())
	_, err = client.Start(t.Context(), someVM)
	assert.NoError(t, err, "the next call starts elsewhere")
}

func TestErrorsCarryProxmoxsWords(t *testing.T) {
	for _, c := range []struct {
		status, body, want    string
		transient, mayHaveRun bool
	}{
		{"500 VM is locked (backup)", `{"data":null}`, "500 VM is locked (backup)", true, false},
		{"500 Internal Server Error", `{"message":"no space\n"}`, "500 no space", false, false},
		{"500 ", `{"data":null}`, ": 500", true, true},
		{"400 Parameter verification failed.", `{"errors":{"size":"too big"}}`, "failed. size: too big", false, false},
		{"401 No ticket", "", "check --proxmox-token-id", false, false},
		{"595 No route to host", "", "595 No route to host", true, false},
		{"596 Connection timed out", "", "596 Connection timed out", true, true},
		{"502 Bad Gateway", "you sent\n" + testSecret, "502 you sent [secret]", true, true},
		{"200 OK", "<html>", "not from the Proxmox API", true, true},
		{"200 OK", `{"data":null}`, "names no task", true, true},
	} {
		server := serve(t, raw(fmt.Sprintf("HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s", c.status, len(c.body), c.body)))
		_, err := connect(t, configFor(server)).Start(t.Context(), someVM)
		require.ErrorContains(t, err, c.want)
		assert.Equal(t, c.transient, IsTransient(err), err)
		assert.Equal(t, c.mayHaveRun, MayHaveRun(err), err)
	}
}

func TestExecStatusTakesNumbersAndBooleans(t *testing.T) {
	three := Int(3)
	for body, want := range map[string]ExecStatus{
		`{"exited":0}`: {},
		`{"exited":1,"exitcode":3,"err-data":"x","out-truncated":0,"err-truncated":0}`: {Exited: 1, ExitCode: &three, Stderr: "x"},
		`{"exited":true,"signal":9,"out-truncated":false}`:                             {Exited: 1, Signal: 9},
	} {
		got, err := connect(t, configFor(serve(t, answer(`{"data":`+body+`}`)))).ExecStatus(t.Context(), someVM, 1)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestEndlessGuestOutputIsRefused(t *testing.T) {
	server := serve(t, answer(`{"data":{"out-data":"`+strings.Repeat("y", maxAgentReplyBytes)+`"}}`))
	_, err := connect(t, configFor(server)).ExecStatus(t.Context(), someVM, 1)
	assert.ErrorContains(t, err, "over the limit of 4 MiB")
}

func TestConfigIsReadInEveryVersionsForm(t *testing.T) {
	for _, form := range []string{
		`"memory":2048,"agent":"1"`,
		`"memory":"2048","agent":"1,fstrim_cloned_disks=1"`,
		`"memory":"current=2048","agent":"type=virtio,enabled=1"`,
	} {
		var config VMConfig
		require.NoError(t, json.Unmarshal([]byte(`{`+form+`,"boot":"order=ide2;virtio1;net0",
			"ide0":"local:iso/seed.iso,media=cdrom", "ide2":"ceph:vm-100-cloudinit,media=cdrom",
			"scsi0":"data:vm-100-disk-1,size=1T", "virtio1":"ceph:vm-100-disk-0,size=2.5G",
			"net0":"virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=7"}`), &config))

		assert.Equal(t, 2048, config.MemoryMiB)
		assert.True(t, config.AgentEnabled)
		assert.Len(t, config.Disks(), 3)
		boot, _ := config.BootDisk()
		assert.Equal(t, Disk{Key: "virtio1", Storage: "ceph", Bytes: 2560 << 20}, boot)
		assert.Equal(t, []NIC{{Bridge: "vmbr0", VLAN: "7"}}, config.NICs())
	}
}
