package console

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/api/operator"
	"drover/internal/pve/sim"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

var screenshot = flag.String("screenshot", "", "where to save a picture of the page")

// startHost returns an agent with a small shop, and a way to it from the test's own namespace.
func startHost(t *testing.T) (*rig.Host, *httptest.Server) {
	testenv.Programs(t, "qemu-system-x86_64", "qemu-img")
	h := rig.StartHost(t, "")
	rig.Make(h, h.VPCs(), host.VPCRequest{Name: "vp-shop", CIDR: "10.20.0.0/16", DNS: true})
	rig.Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-web", VPC: "vp-shop", CIDR: "10.20.1.0/24"})
	rig.Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-data", VPC: "vp-shop", CIDR: "10.20.2.0/24"})
	h.Network("ci")
	for _, vm := range [][2]string{{"cart", "sn-web"}, {"search", "sn-web"}, {"postgres", "sn-data"}, {"runner", "sn-ci"}} {
		rig.Make(h, h.VMs(), rig.BlankVM(vm[0], vm[1]))
		if vm[0] == "search" {
			_, err := h.Power(h.Context(), host.Ref{Name: vm[0]}, host.Stop, true)
			require.NoError(t, err)
		}
	}
	rig.Make(h, h.PortForwards(), host.PortForwardRequest{Name: "https", VM: "cart", HostPort: 8443, Port: 443})
	target, err := url.Parse(h.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = h.HTTP.Transport
	way := httptest.NewServer(proxy)
	t.Cleanup(way.Close)
	return h, way
}

// populate brings machines into several states, and returns one that has failed.
func populate(s contract.Shard) (failed string) {
	ids := s.In()
	inZone := func(zone string) []string {
		return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !strings.Contains(id, zone) })
	}
	first, second, third := inZone("pve1"), inZone("pve2"), inZone("pve3")
	serving, idle, failed := slices.Concat(first[:6], second[:4], third[:2]), []string{first[6], first[7], third[2]}, second[4]
	for _, id := range slices.Concat(serving, idle, []string{failed}) {
		s.Begin(contract.Plain(contract.Create, id))
	}
	for _, id := range serving {
		s.Await(id, contract.Idle)
		s.Begin(contract.Plain(contract.Configure, id))
	}
	s.Await(failed, contract.Idle)
	join := contract.Plain(contract.Configure, failed)
	join.Blob = []byte("echo 'cannot reach the API server' >&2; exit 1")
	s.Begin(join)
	s.Await(failed, contract.Failed)
	return failed
}

func offerings(t *testing.T) string {
	var file string
	for i := range 3 {
		file += fmt.Sprintf("- {instance_type: pve.small, zone: pve%d, count: 10}\n", i+1)
	}
	return rig.WriteFile(t, "offerings.yaml", file)
}

func TestPageFollowsItsSources(t *testing.T) {
	t.Parallel()
	h, way := startHost(t)
	p := rig.StartSim(t, sim.Config{Nodes: []string{"pve1", "pve2", "pve3"}}).StartProvider(t, "--offerings", offerings(t), "--failed-retention", "0")
	s := contract.Shard{T: t, Client: p}
	failed := populate(s)
	hosts := fmt.Sprintf("agents: [{zone: rack1, url: %q, token_file: %q}]\nimages: {node: {source: /node.qcow2}}", way.URL, h.Path("data", "token"))
	console, address := startConsole(t, "--addr", p.Addr, "--hosts", rig.WriteFile(t, "hosts.yaml", hosts))
	b := openBrowser(t, address)

	b.await(".total[data-state=configured] b", "12")
	b.await("#failures", s.Get(failed).GetLastError())
	b.await(".vpc .subnet .vm[data-state=running]", "tcp 8443 → 443")
	b.await(".vm[data-state=stopped]", "search")
	b.click("#failures a")
	b.await("#timeline li.failed", "Configure")
	require.Positive(t, b.count("#timeline .step"))
	if *screenshot != "" {
		b.saveScreenshot(*screenshot)
	}

	_, err := operator.NewOperatorClient(p.Conn).Recycle(t.Context(), &operator.RecycleRequest{MachineId: failed})
	require.NoError(t, err)
	b.await("#failures", "None at present")
	b.await("#timeline .pill", "withdrawn")

	way.Close()
	b.await(".agent[data-health=stale] .status", "is unreachable")
	b.await("#fleet[data-health=live] .status", "live")
	p.Kill()
	b.await("#fleet[data-health=stale] .status", "is unavailable")
	require.True(t, b.shows("#totals"), "what was last seen stays")
	b.do(chromedp.Navigate(address + "/?afresh"))
	b.await("#fleet[data-health=stale] .status", "is unavailable")
	require.False(t, b.shows("#zones"), "nothing was seen")
	p.Restart("--addr", p.Addr)
	b.await("#fleet[data-health=live] .status", "live")
	require.True(t, b.shows("#zones"))
	require.Equal(t, 0, console.Stop())
	b.await("#fleet[data-health=stale] .status", "drover console does not answer")
}

func TestAgentAlone(t *testing.T) {
	t.Parallel()
	h, way := startHost(t)
	_, address := startConsole(t, "--no-provider", "--agent", way.URL, "--agent-token-file", h.Path("data", "token"))
	b := openBrowser(t, address)
	b.await(".agent[data-health=live] .vm", "postgres")
	require.False(t, b.shows("#fleet") || b.shows("#machines"))
}

func TestTenThousandMachinesAndHostileText(t *testing.T) {
	t.Parallel()
	p := rig.StartProvider(t, "--use-fake-backend", "--nodes", "pve2,pve10", "--offerings", rig.WriteFile(t, "offerings.yaml",
		"[{instance_type: pve.small, zone: pve2, count: 6000}, {instance_type: pve.small, zone: pve10, count: 4000}]"))
	_, address := startConsole(t, "--addr", p.Addr)
	b := openBrowser(t, address)
	b.await("#pages", "1–25 of 10,000")
	require.Less(t, b.count("*"), 1000)
	b.click("#pages .next")
	b.await("#pages", "26–50 of 10,000")
	b.click(".zone:last-child > a")
	b.await("#pages", "1–25 of 4,000")

	s := contract.Shard{T: t, Client: p}
	join := contract.Plain(contract.Configure, "proxmox/OnDemand/pve.small/pve10/3999")
	join.Cluster = `<img src=x onerror=alert(1)>`
	s.Walk(join.ID, contract.Create)
	s.Do(join)
	b.do(chromedp.SendKeys(chromedp.CSS("#search"), "<IMG"))
	b.await("#pages", "1–1 of 1")
	b.await("#rows", join.Cluster)
	require.Zero(t, b.count("main img"))
}

func TestOnlyLocalReadersAreServed(t *testing.T) {
	t.Parallel()
	_, address := startConsole(t, "--addr", "127.0.0.1:0")
	for want, alter := range map[int]func(*http.Request){
		http.StatusOK:                 func(*http.Request) {},
		http.StatusMisdirectedRequest: func(r *http.Request) { r.Host = "localhost.example.com" },
		http.StatusForbidden:          func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") },
		http.StatusMethodNotAllowed:   func(r *http.Request) { r.Method = http.MethodPost },
	} {
		request, err := http.NewRequest(http.MethodGet, address+"/api/sources", nil)
		require.NoError(t, err)
		alter(request)
		reply, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, reply.Body.Close())
		require.Equal(t, want, reply.StatusCode)
		require.Contains(t, reply.Header.Get("Content-Security-Policy"), "default-src 'none'")
	}
}
