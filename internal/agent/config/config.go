// Package config reads the agent's configuration file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"drover/api/host"
	"drover/internal/userfile"
)

// DefaultPath is the one file that may be missing.
const DefaultPath = "/etc/drover/agent.yml"

// Config is the file's content. It takes every key of the agent "two".
type Config struct {
	RunDir   string `yaml:"run_dir"`
	NetnsDir string `yaml:"netns_dir"`
	Database struct {
		Path string `yaml:"path"`
	} `yaml:"database"`
	API        API      `yaml:"api"`
	Prometheus Listener `yaml:"prometheus"`
	Dispatcher struct {
		// TimeoutSeconds is how long a guest gets to shut down.
		TimeoutSeconds int `yaml:"timeout_seconds"`
		PollSeconds    int `yaml:"poll_seconds"` // unused: nothing polls
	} `yaml:"dispatcher"`
	DefaultInterface string            `yaml:"default_interface"`
	Interfaces       map[string]string `yaml:"interfaces"`
	Metadata         struct {
		RunDir string `yaml:"run_dir"`
	} `yaml:"metadata"`
	DHCP struct {
		Backend string       `yaml:"backend"`
		DNS     []netip.Addr `yaml:"dns"`
	} `yaml:"dhcp"`
	DNS struct {
		// Upstreams are asked for the VPCs that have DNS. With none, the host's resolv.conf names them.
		Upstreams []netip.Addr `yaml:"upstreams"`
	} `yaml:"dns"`
	QEMU    QEMU `yaml:"qemu"`
	Storage struct {
		AllowedDirs []string `yaml:"allowed_dirs"`
	} `yaml:"storage"`
	// Capacity bounds the sum over the VMs that are not stopped.
	Capacity struct {
		MemoryMiB int `yaml:"memory_mib"`
		CPUs      int `yaml:"cpus"`
	} `yaml:"capacity"`
	Watchdog struct {
		Enabled         bool `yaml:"enabled"`
		Repair          bool `yaml:"repair"`
		IntervalSeconds int  `yaml:"interval_seconds"`
	} `yaml:"watchdog"`
	Logger struct {
		Level string `yaml:"level"`
		Debug bool   `yaml:"debug"`
	} `yaml:"logger"`

	// Admin and Worker are accepted and unused: there is no database dump, and each resource has its own worker.
	Admin struct {
		Enabled  bool `yaml:"enabled"`
		Listener `yaml:",inline"`
	} `yaml:"admin"`
	Worker struct {
		Count      int `yaml:"count"`
		BufferSize int `yaml:"buffer_size"`
	} `yaml:"worker"`
}

// Listener is a TCP address. An empty Address means all of the host's.
type Listener struct {
	Address string `yaml:"address"`
	Port    int    `yaml:"port"`
}

// HostPort is the address as net.Listen takes it.
func (l Listener) HostPort() string {
	return net.JoinHostPort(strings.Trim(l.Address, "[] "), strconv.Itoa(l.Port))
}

// Loopback says that only this host can connect.
func (l Listener) Loopback() bool { return host.IsLoopback(l.Address) }

// Values of api.auth.
const (
	AuthToken = "token"
	AuthNone  = "none"
)

// API is who may call the agent, and how.
type API struct {
	Listener  `yaml:",inline"`
	Auth      string `yaml:"auth"`
	TokenFile string `yaml:"token_file"`
	TLS       struct {
		Cert     string `yaml:"cert"`
		Key      string `yaml:"key"`
		ClientCA string `yaml:"client_ca"`
	} `yaml:"tls"`
}

// QEMU is how VMs are run. Firmware that is not named is looked for.
type QEMU struct {
	Accel            string `yaml:"accel"`
	OVMFCodePath     string `yaml:"ovmf_code_path"`
	OVMFVarsTemplate string `yaml:"ovmf_vars_template"`
	UEFIVarsDir      string `yaml:"uefi_vars_dir"`
	SerialDir        string `yaml:"serial_dir"`
	MonitorDir       string `yaml:"monitor_dir"`
	QMPDir           string `yaml:"qmp_dir"`
}

func defaults() *Config {
	c := &Config{}
	c.API.Listener = Listener{"127.0.0.1", 8080}
	c.Prometheus = Listener{"127.0.0.1", 9090}
	c.Dispatcher.TimeoutSeconds = 90
	c.DHCP.DNS = []netip.Addr{netip.MustParseAddr("1.1.1.1"), netip.MustParseAddr("8.8.8.8")}
	c.Watchdog.Enabled, c.Watchdog.Repair, c.Watchdog.IntervalSeconds = true, true, 60
	return c
}

// UnmarshalYAML lays the file's keys over the defaults.
func (c *Config) UnmarshalYAML(node *yaml.Node) error {
	type keys Config
	*c = *defaults()
	return node.Decode((*keys)(c))
}

// Load returns the checked configuration, with every default filled in.
func Load(path string) (c *Config, err error) {
	switch err := userfile.Decode(path, &c); {
	case path == DefaultPath && errors.Is(err, fs.ErrNotExist):
		c = defaults()
	case err != nil:
		return nil, fmt.Errorf("read the configuration: %w", err)
	case c == nil:
		// It may have been cut short, and the default database.path would then hide every VM.
		return nil, fmt.Errorf("%s has no settings: restore it or, if you mean the defaults, write {} in it", path)
	}
	if err := errors.Join(c.settleChoices(), c.settlePaths(filepath.Dir(path)), c.check()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func (c *Config) settleChoices() error {
	// The first option is the default.
	choose := func(key string, value *string, options ...string) error {
		*value = cmp.Or(strings.ToLower(strings.TrimSpace(*value)), options[0])
		if !slices.Contains(options, *value) {
			return fmt.Errorf("%s is %q; %s", key, *value, userfile.Suggest(*value, options))
		}
		return nil
	}
	return errors.Join(
		choose("api.auth", &c.API.Auth, AuthToken, AuthNone),
		choose("dhcp.backend", &c.DHCP.Backend, "two", "dnsmasq"),
		choose("qemu.accel", &c.QEMU.Accel, "auto", "kvm", "tcg"),
		choose("logger.level", &c.Logger.Level, "info", "debug", "warn", "error"),
	)
}

// settlePaths fills in defaults, and takes relative paths from the file's directory.
func (c *Config) settlePaths(base string) error {
	base, err := filepath.Abs(base)
	settle := func(path *string, fallback ...string) {
		*path = cmp.Or(strings.TrimSpace(*path), filepath.Join(fallback...))
		if filepath.IsAbs(*path) {
			*path = filepath.Clean(*path)
		} else if *path != "" {
			*path = filepath.Join(base, *path)
		}
	}
	settle(&c.RunDir, "/run/drover")
	settle(&c.NetnsDir, "/run/netns")
	settle(&c.Database.Path, "/var/lib/drover")
	settle(&c.API.TokenFile, c.Database.Path, "token")
	settle(&c.Metadata.RunDir, c.RunDir, "metadata")
	settle(&c.QEMU.SerialDir, c.RunDir, "vms", "serial")
	settle(&c.QEMU.MonitorDir, c.RunDir, "vms", "monitor")
	settle(&c.QEMU.QMPDir, c.RunDir, "vms", "qmp")
	for _, path := range []*string{&c.API.TLS.Cert, &c.API.TLS.Key, &c.API.TLS.ClientCA, &c.QEMU.OVMFCodePath, &c.QEMU.OVMFVarsTemplate, &c.QEMU.UEFIVarsDir} {
		settle(path)
	}
	if c.Storage.AllowedDirs == nil {
		c.Storage.AllowedDirs = []string{c.defaultDisksDir()}
	}
	for i := range c.Storage.AllowedDirs {
		settle(&c.Storage.AllowedDirs[i])
	}
	return err
}

func (c *Config) check() error {
	const maxPort, maxSeconds = 65535, 86400
	switch tls := c.API.TLS; {
	case (tls.Cert == "") != (tls.Key == ""):
		return errors.New("api.tls.cert and api.tls.key go together")
	case tls.ClientCA != "" && tls.Cert == "":
		return errors.New("api.tls.client_ca needs api.tls.cert and api.tls.key")
	case !c.API.Loopback() && tls.Cert == "" && c.API.Auth != AuthNone:
		return fmt.Errorf("api.address %q is not loopback, so the token would cross the network in the clear: set api.tls.cert and api.tls.key for TLS", c.API.Address)
	case min(c.API.Port, c.Prometheus.Port) < 0 || max(c.API.Port, c.Prometheus.Port) > maxPort:
		return fmt.Errorf("api.port and prometheus.port must be from 0 to %d", maxPort)
	case c.Watchdog.IntervalSeconds < 1 || c.Watchdog.IntervalSeconds > maxSeconds:
		return fmt.Errorf("watchdog.interval_seconds must be from 1 to %d", maxSeconds)
	case c.Dispatcher.TimeoutSeconds < 0 || c.Dispatcher.TimeoutSeconds > maxSeconds:
		return fmt.Errorf("dispatcher.timeout_seconds must be from 0 to %d", maxSeconds)
	case min(c.Capacity.MemoryMiB, c.Capacity.CPUs) < 0:
		return errors.New("capacity.memory_mib and capacity.cpus must not be negative")
	case slices.Contains(c.Storage.AllowedDirs, ""):
		return errors.New("storage.allowed_dirs has an empty entry")
	case slices.ContainsFunc(c.DHCP.DNS, func(ip netip.Addr) bool { return !ip.Is4() }):
		return errors.New("dhcp.dns takes IPv4 addresses only")
	case slices.ContainsFunc(c.DNS.Upstreams, func(ip netip.Addr) bool { return !ip.Is4() }):
		return errors.New("dns.upstreams takes IPv4 addresses only")
	}
	return nil
}

func (c *Config) defaultDisksDir() string { return filepath.Join(c.Database.Path, "disks") }

// MakeDirs makes the agent's own directory, and the one for users' disks if it is the default.
func (c *Config) MakeDirs() error {
	dir := c.Database.Path
	if slices.Contains(c.Storage.AllowedDirs, c.defaultDisksDir()) {
		dir = c.defaultDisksDir()
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("database.path: %w", err)
	}
	return nil
}

// ShutdownPatience is how long a guest gets to power off by itself.
func (c *Config) ShutdownPatience() time.Duration {
	return time.Duration(c.Dispatcher.TimeoutSeconds) * time.Second
}

// LogLevel is the least level to log.
func (c *Config) LogLevel() slog.Level {
	if c.Logger.Debug {
		return slog.LevelDebug
	}
	return map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}[c.Logger.Level]
}
