package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func load(t *testing.T, content string) (*Config, error) {
	path := filepath.Join(t.TempDir(), "agent.yml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return Load(path)
}

func TestDefaultsAreClosed(t *testing.T) {
	c, err := load(t, "{}")
	require.NoError(t, err)
	require.Equal(t, "127.0.0.1:8080", c.API.HostPort())
	require.Equal(t, AuthToken, c.API.Auth)
	require.Equal(t, []string{"/var/lib/drover/disks"}, c.Storage.AllowedDirs)
	require.Equal(t, "/run/drover/vms/qmp", c.QEMU.QMPDir)
	require.True(t, c.Watchdog.Enabled && c.Watchdog.Repair)
}

func TestEveryKeyOfTwoIsTaken(t *testing.T) {
	c, err := load(t, `
database: {path: /var/lib/two/data/}
api: {address: localhost, port: 8081}
prometheus: {address: "", port: 9090}
admin: {enabled: true, address: 127.0.0.1, port: 9091}
worker: {count: 4, buffer_size: 100}
dispatcher: {timeout_seconds: 300, poll_seconds: 2}
default_interface: br-000000
interfaces: {vms: br-000000}
metadata: {run_dir: /run/two/metadata}
dhcp: {backend: DNSMasq}
qemu: {ovmf_code_path: /c, ovmf_vars_template: /v, uefi_vars_dir: /u, serial_dir: /s, monitor_dir: /m, qmp_dir: /q}
watchdog: {enabled: false, interval_seconds: 60}
logger: {level: warn, debug: true}
`)
	require.NoError(t, err)
	require.Equal(t, "/var/lib/two/data/token", c.API.TokenFile)
	require.Equal(t, "dnsmasq", c.DHCP.Backend)
	require.Equal(t, slog.LevelDebug, c.LogLevel())
	require.False(t, c.Watchdog.Enabled)
}

func TestMistakesAreNamed(t *testing.T) {
	for content, want := range map[string]string{
		"dhcp: {backend: dnsmask}":           `dhcp.backend is "dnsmask"; did you mean "dnsmasq"?`,
		"watchdog:\n  repiar: false":         `agent.yml:2:3: unknown key "repiar"; did you mean "repair"?`,
		`api: {address: ""}`:                 "not loopback",
		"api: {tls: {cert: c}}":              "go together",
		"":                                   "agent.yml has no settings",
		"# Only the heading is left.\n---\n": "agent.yml has no settings",
		"api: {port: 70000}":                 "api.port",
		"watchdog: {interval_seconds: 0}":    "watchdog.interval_seconds",
	} {
		_, err := load(t, content)
		require.ErrorContains(t, err, want)
	}
	_, err := Load(filepath.Join(t.TempDir(), "missing.yml"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func FuzzLoad(f *testing.F) {
	f.Add("{}")
	f.Add("api: {address: '[::1]', port: 1, auth: None, tls: {cert: c, key: k}}\ndhcp: {dns: [192.0.2.1]}\nlogger: {level: WARN}")
	f.Add(`{"run_dir": " r ", "storage": {"allowed_dirs": ["d"]}, "watchdog": {"interval_seconds": 1}, "interfaces": {"a": "b"}}`)
	path := filepath.Join(f.TempDir(), "agent.yml")
	f.Fuzz(func(t *testing.T, content string) {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		c, err := Load(path)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		for _, path := range append(c.Storage.AllowedDirs, c.RunDir, c.NetnsDir, c.Database.Path, c.API.TokenFile, c.Metadata.RunDir, c.QEMU.QMPDir) {
			require.True(t, filepath.IsAbs(path), path)
		}
		require.True(t, c.API.Loopback() || c.API.TLS.Cert != "" || c.API.Auth == AuthNone, "a token would travel in the clear")
		require.Positive(t, c.Watchdog.IntervalSeconds)
		require.GreaterOrEqual(t, c.ShutdownPatience(), time.Duration(0))
	})
}
