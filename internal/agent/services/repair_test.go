//go:build linux

package services

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
)

func (r *rig) signalDnsmasq(signal unix.Signal) {
	pid, err := strconv.Atoi(strings.TrimSpace(r.read(r.frontFile(".pid"))))
	require.NoError(r, err)
	require.NoError(r, unix.Kill(pid, signal))
}

func (r *rig) dropFrontBridge() {
	r.inside(r.ns, func() error { return netlink.LinkDel(bridge("br-front")) })
}

func TestDriftIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	send := func(line string) func(*rig) { return func(r *rig) { r.control(line) } }
	remove := func(pattern string) func(*rig) {
		return func(r *rig) {
			paths, _ := filepath.Glob(filepath.Join(r.config.RunDir, pattern))
			require.NotEmpty(r, paths)
			require.NoError(r, os.RemoveAll(paths[0]))
		}
	}
	for name, drift := range map[string]struct {
		only, finding string
		cause         func(*rig)
	}{
		"killed": {"", "dhcp server unreachable", func(r *rig) {
			require.NoError(r, r.helper().Kill(r.Context()))
			assert.Equal(r, "vp-shop", <-r.exits)
			assert.Eventually(r, func() bool { return len(r.processes()) == 0 }, patience, 10*time.Millisecond)
		}},
		"hung":    {BuiltIn, "does not answer", func(r *rig) { require.NoError(r, r.helper().Signal(unix.SIGSTOP)) }},
		"socket":  {"", "dhcp server unreachable", remove("dhcp/*front.sock")},
		"state":   {"", "dhcp file missing", remove("services/*/subnets/*front/*.state")},
		"conf":    {Dnsmasq, "dnsmasq config missing (", remove("services/*/subnets/*front/*.conf")},
		"home":    {"", "metadata server unreachable", remove("services/*")},
		"run dir": {"", "metadata documents diverge", remove("")},
		"pid file": {BuiltIn, "not running", func(r *rig) {
			r.restartAgent(r.config)
			remove("services/*/helper.pid")(r)
		}},
		"document": {BuiltIn, "user-data has been changed", func(r *rig) {
			require.NoError(r, os.WriteFile(r.config.MetadataDir+"/i-cart/user-data", nil, 0))
		}},
		"missing": {
			"", "dhcp reservation missing on the server: 00:22:33:00:00:0a → 10.20.1.10 (vm i-cart)",
			send(`{"verb":"del-host","mac":"00:22:33:00:00:0A"}`),
		},
		"stale": {
			BuiltIn, "stale dhcp reservation on the server: 00:22:33:00:00:ff → 10.20.1.9 (vm x)",
			send(`{"verb":"set-host","host":{"mac":"00:22:33:00:00:ff","ip":"10.20.1.9","vm":"x"}}`),
		},
		"diverges": {
			"", "dhcp reservation diverges for 00:22:33:00:00:0a: server serves 10.20.1.9, database says 10.20.1.10 (vm i-cart)\n" +
				"dhcp default route diverges for 00:22:33:00:00:0a: server says false, database says true (vm i-cart)",
			send(`{"verb":"set-host","host":{"mac":"00:22:33:00:00:0a","ip":"10.20.1.9","vm":"i-cart"}}`),
		},
		"settings": {
			"", "dhcp subnet configuration diverges",
			send(`{"verb":"set-subnet","subnet":{"network":"10.9.0.0/24","interface_ip":"10.9.0.1"}}`),
		},
		"dnsmasq suspended": {Dnsmasq, "dnsmasq is suspended", func(r *rig) { r.signalDnsmasq(unix.SIGSTOP) }},
		"bridge": {"", "interface br-front not found", func(r *rig) {
			r.dropFrontBridge()
			assert.ErrorContains(r, r.Ensure(r.Context(), r.vpc), "interface br-front not found")
		}},
		"namespace": {"", "no longer netns vp-shop", func(r *rig) {
			require.NoError(r, netns.Unbind(r.config.NetnsDir, r.vpc.Name))
			r.makeNamespace()
		}},
		"backend": {"", "the configuration says", func(r *rig) {
			config := r.config
			config.Backend = map[string]string{BuiltIn: Dnsmasq, Dnsmasq: BuiltIn}[config.Backend]
			r.restartAgent(config)
		}},
	} {
		for _, backend := range []string{BuiltIn, Dnsmasq} {
			if drift.only != "" && drift.only != backend {
				continue
			}
			t.Run(name+"/"+backend, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, backend)
				r.ensure()
				drift.cause(r)
				require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Contains(t, r.problems(), drift.finding) }, patience, 10*time.Millisecond)
				if name == "bridge" {
					r.makeBridge(r.vpc.Subnets[0])
				}
				r.ensure()
				assert.Empty(t, r.problems())
				assert.Equal(t, "cart\n\n", r.plug(r.vpc.Guests[0].NICs[0]).boot().get("user-data"))
				assert.Empty(t, r.exits)
			})
		}
	}
}

func TestDnsmasqReturnsWithoutTheAgent(t *testing.T) {
	t.Parallel()
	r := newRig(t, Dnsmasq)
	r.ensure()
	before := r.read(r.frontFile(".pid"))
	r.signalDnsmasq(unix.SIGKILL)
	require.Eventually(t, func() bool { return r.read(r.frontFile(".pid")) != before }, patience, 20*time.Millisecond)
	r.plug(r.vpc.Guests[0].NICs[0]).boot()
}

// files lists what lies under RunDir, with inodes so that a replaced file shows.
func (r *rig) files() (list []string) {
	require.NoError(r, filepath.WalkDir(r.config.RunDir, func(path string, _ fs.DirEntry, err error) error {
		if path = strings.TrimPrefix(path, r.config.RunDir); strings.Count(path, "/") > 1 {
			number, _ := inode(r.config.RunDir + path)
			list = append(list, fmt.Sprint(path, " ", number))
		}
		return err
	}))
	return list
}

func TestANewAgentAdoptsAndDisturbsNothing(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		r.ensure()
		helper, files := r.helper(), r.files()
		r.restartAgent(r.config)
		r.ensure()
		assert.Equal(t, helper, r.helper())
		assert.Equal(t, files, r.files())

		log := r.homeOf(r.vpc).path(logFile)
		require.NoError(t, os.Remove(log))
		r.ensure()
		r.plug(r.vpc.Guests[0].NICs[0]).boot().get("meta-data")
		assert.Eventually(t, func() bool { return strings.Contains(r.read(log), "metadata sent") }, patience, 10*time.Millisecond)

		require.NoError(t, helper.Kill(t.Context()))
		assert.Equal(t, "vp-shop", <-r.exits)
	})
}

func TestShrinkingLeavesNothing(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		config := r.config
		config.RunDir = filepath.Join(config.RunDir, strings.Repeat("deep", 30))
		config.MetadataDir = config.RunDir + "/metadata"
		r.restartAgent(config)
		r.ensure()
		helper := r.helper()
		r.vpc.Subnets, r.vpc.Guests = r.vpc.Subnets[:1], r.vpc.Guests[1:]
		r.ensure()
		assert.Equal(t, helper, r.helper())
		assert.NotRegexp(t, "br-back|i-cart", r.files())

		r.restartAgent(config)
		r.vpc.Subnets, r.vpc.Guests = nil, nil
		r.ensure()
		assert.Empty(t, r.files())
		assert.Empty(t, r.processes())
		assert.Empty(t, r.exits)
	})
}

func TestTroubleElsewhereNeitherBlocksAWithdrawalNorEndsTheService(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		r.ensure()
		helper, obstacle := r.helper(), r.config.MetadataDir+"/i-cart"
		require.NoError(t, os.RemoveAll(obstacle))
		require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
		r.inside(r.ns, func() error { return netlink.LinkDel(bridge("br-back")) })

		r.vpc.Guests = r.vpc.Guests[:1]
		require.NoError(t, r.Withdraw(t.Context(), r.vpc))
		assert.NotContains(t, r.control(`{"verb":"get-state"}`), "10.20.1.11")
		assert.NotRegexp(t, "/123[/ ]", r.files())
		assert.Equal(t, helper, r.helper())
		assert.Equal(t, "cart\n\n", r.plug(r.vpc.Guests[0].NICs[0]).boot().get("user-data"))
		assert.ErrorContains(t, r.Ensure(t.Context(), r.vpc), "vm i-cart")
	})
}

func TestRemoveNeedsNoFiles(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		r.ensure()
		r.restartAgent(r.config)
		require.NoError(t, os.RemoveAll(r.homeOf(r.vpc).dir))
		require.NoError(t, r.Remove(t.Context(), r.vpc))
		assert.Empty(t, r.files())
		assert.Eventually(t, func() bool { return len(r.processes()) == 0 }, patience, 10*time.Millisecond)
	})
}

func TestAFailedStartGivesTheHelpersReason(t *testing.T) {
	t.Parallel()
	r := newRig(t, BuiltIn)
	r.inside(r.ns, func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("1024"), 0) })
	assert.ErrorContains(t, r.Ensure(t.Context(), r.vpc), "169.254.169.254:80: bind: permission denied")
	assert.Empty(t, r.exits)
}

// BenchmarkHundredHelpers starts 100 helpers at once, each with two subnets and two guests.
func BenchmarkHundredHelpers(b *testing.B) {
	rigs := make([]*rig, 100)
	for i := range rigs {
		rigs[i] = newRig(b, BuiltIn)
	}
	var totalKiB int
	for b.Loop() {
		var starts sync.WaitGroup
		for _, r := range rigs {
			starts.Go(func() { assert.NoError(b, r.Ensure(b.Context(), r.vpc)) })
		}
		starts.Wait()
		b.StopTimer()
		time.Sleep(4 * shedDelay)
		totalKiB = 0
		for _, r := range rigs {
			totalKiB += r.helperKiB()
		}
		for _, r := range rigs {
			require.NoError(b, r.Remove(b.Context(), r.vpc))
		}
		b.StartTimer()
	}
	b.ReportMetric(float64(totalKiB)/1024/float64(len(rigs)), "MiB-PSS/helper")
}

// BenchmarkBusyHelper keeps a lone helper at work on DNS, metadata and DHCP, within a guest's limits.
func BenchmarkBusyHelper(b *testing.B) {
	r := newRig(b, BuiltIn)
	upstream, _ := startUpstream(b)
	r.vpc.Domain, r.config.Upstreams = "vp-shop.internal", []netip.Addr{upstream}
	r.ensure()
	g, peakKiB := r.plug(r.vpc.Guests[0].NICs[0]).boot(), 0
	time.Sleep(4 * shedDelay)
	for b.Loop() {
		g.lease()
		for range 5 {
			g.get("meta-data")
			for _, name := range []string{"i-cart.", "a.example.", "b.example.", "c.example."} {
				g.resolve("udp4", name, dns.TypeA)
			}
			peakKiB = max(peakKiB, r.helperKiB())
			time.Sleep(40 * time.Millisecond)
		}
	}
	time.Sleep(4 * shedDelay)
	b.ReportMetric(float64(peakKiB)/1024, "MiB-PSS-peak")
	b.ReportMetric(float64(r.helperKiB())/1024, "MiB-PSS-after")
}

func (r *rig) helperKiB() (size int) {
	_, rest, _ := strings.Cut(r.read(fmt.Sprintf("/proc/%d/smaps_rollup", r.helper().Pid())), "Pss:")
	_, err := fmt.Sscan(rest, &size)
	require.NoError(r, err)
	return size
}
