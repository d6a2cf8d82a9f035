package rig

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

var fleets atomic.Int32

// Fleet is hosts on one LAN, whose agents demand TLS, a client certificate and a token. The test's own namespace is
// on that LAN too, so the provider and any server run there. It needs testenv.Isolate in TestMain.
type Fleet struct {
	T testing.TB
	// Zones are a, b and so on.
	Zones []string
	Hosts map[string]*Host
	// Network is YAML for the key network of the next File.
	Network string

	number     int32
	ca, client Certificate
	images     []string
}

// StartFleet starts a host for each agent configuration. Each joins the LAN by the agent's default bridge.
func StartFleet(t testing.TB, configs ...string) *Fleet {
	t.Helper()
	f := &Fleet{T: t, Hosts: map[string]*Host{}, Network: "{}", number: fleets.Add(1), ca: NewCA(t)}
	f.client = f.ca.Issue(t)
	for i := range configs {
		f.Zones = append(f.Zones, string(rune('a'+i)))
		f.Hosts[f.Zones[i]] = NewHost(t)
	}
	// Only now is the namespace known to be the test's own: NewHost insists on it.
	f.sh("ip link add %s type bridge; ip addr add %s/24 dev %[1]s; ip link set %[1]s up", f.link(""), f.Address(1))
	t.Cleanup(func() { f.sh("ip link del %s", f.link("")) })
	for i, zone := range f.Zones {
		h, address := f.Hosts[zone], f.Underlay(zone)
		f.sh("ip link add %s master %s up type veth peer name eth0 netns %s", f.link(zone), f.link(""), h.Path("self"))
		h.Sh("ip link add br-000000 up type bridge; ip link set eth0 master br-000000 up; ip addr add " + address + "/24 dev br-000000")
		cert := f.ca.Issue(t, address)
		h.API = fmt.Sprintf("{address: %s, port: 8080, tls: {cert: %q, key: %q, client_ca: %q}}", address, cert.CertFile, cert.KeyFile, f.ca.CertFile)
		h.Config = configs[i]
		f.Start(zone)
	}
	return f
}

func (f *Fleet) sh(format string, args ...any) {
	f.T.Helper()
	run(f.T, "sh", "-ec", fmt.Sprintf(format, args...))
}

func (f *Fleet) link(zone string) string { return fmt.Sprint("lan", f.number, zone) }

// Address is the nth of the LAN, a /24. The test holds the first, and the hosts those from the tenth on.
func (f *Fleet) Address(n int) string { return fmt.Sprintf("10.250.%d.%d", f.number, n) }

// Underlay is a host's address on the LAN.
func (f *Fleet) Underlay(zone string) string { return f.Address(10 + slices.Index(f.Zones, zone)) }

// Start starts a host's agent again.
func (f *Fleet) Start(zone string) {
	f.T.Helper()
	h := f.Hosts[zone]
	h.Start()
	h.URL = "https://" + f.Underlay(zone) + ":8080"
	h.HTTP.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: f.ca.Pool(), Certificates: []tls.Certificate{f.client.Certificate}}
}

// Cut pulls a host's cable. Its Client still works, since that calls from inside.
func (f *Fleet) Cut(zone string) { f.sh("ip link set %s nomaster", f.link(zone)) }

// Mend undoes Cut.
func (f *Fleet) Mend(zone string) { f.sh("ip link set %s master %s", f.link(zone), f.link("")) }

// AddImage serves a disk image on the LAN, and lists it in the next File, with any further keys such as "warm: true".
func (f *Fleet) AddImage(name, path string, keys ...string) {
	f.T.Helper()
	file, err := os.Open(path)
	require.NoError(f.T, err)
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	require.NoError(f.T, err)
	listener, err := net.Listen("tcp", f.Address(1)+":0")
	require.NoError(f.T, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) })}
	go func() { _ = server.Serve(listener) }() // ends with Close
	f.T.Cleanup(func() { _ = server.Close() })
	f.images = append(f.images, fmt.Sprintf(`%s: {source: "http://%s/image", sha256: "%x", %s}`, name, listener.Addr(), sum.Sum(nil), strings.Join(keys, ", ")))
}

// File writes a file for --hosts with these zones, or with all. Zone a's VMs get 10.77.1.x, b's 10.77.2.x and so on.
// After Bridge they get 20 addresses each from the LAN's 100th on.
func (f *Fleet) File(zones ...string) string {
	if len(zones) == 0 {
		zones = f.Zones
	}
	content := fmt.Sprintf("network: %s\nimages: {%s}\nagents:\n", f.Network, strings.Join(f.images, ", "))
	for _, zone := range zones {
		h, i := f.Hosts[zone], slices.Index(f.Zones, zone)
		addresses := fmt.Sprintf("10.77.%d.1-10.77.%[1]d.254", i+1)
		if strings.Contains(f.Network, "mode: bridge") {
			addresses = f.Address(100+20*i) + "-" + f.Address(119+20*i)
		}
		content += fmt.Sprintf("- {zone: %s, url: %q, addresses: %s, token_file: %q, ca_file: %q, cert_file: %q, key_file: %q}\n",
			zone, h.URL, addresses, h.Path("data", "token"), f.ca.CertFile, f.client.CertFile, f.client.KeyFile)
	}
	return WriteFile(f.T, "hosts.yaml", content)
}

// Bridge has the next File put guests on the LAN itself, where they reach the test's servers at Address(1).
func (f *Fleet) Bridge() {
	f.Network = fmt.Sprintf("{mode: bridge, cidr: %s/24, interface_ip: %s, gateway: %s}", f.Address(0), f.Address(2), f.Address(1))
}

// StartProvider offers count machines in each zone, of a type named node that instanceType describes in YAML.
func (f *Fleet) StartProvider(instanceType string, count int, moreFlags ...string) *Provider {
	f.T.Helper()
	var offerings string
	for _, zone := range f.Zones {
		offerings += fmt.Sprintf("- {instance_type: node, zone: %s, count: %d}\n", zone, count)
	}
	return StartProvider(f.T, append([]string{
		"--hosts", f.File(),
		"--instance-types", WriteFile(f.T, "types.yaml", "node: "+instanceType),
		"--offerings", WriteFile(f.T, "offerings.yaml", offerings),
	}, moreFlags...)...)
}

// Locate returns the host and the VM's name for a machine's host reference.
func (f *Fleet) Locate(ref string) (h *Host, vm string) {
	f.T.Helper()
	zone, vm, _ := strings.Cut(ref, "/")
	require.Contains(f.T, f.Hosts, zone)
	return f.Hosts[zone], vm
}
