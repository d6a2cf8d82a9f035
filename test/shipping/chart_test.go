//go:build linux

package shipping

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"drover/internal/pve/sim"
	"drover/internal/testenv"
	"drover/test/rig"
)

const chart = "../../deploy/helm/drover"

var examples = []string{"fake", "proxmox", "hosts"}

func valuesOf(example string) string { return "--values=" + chart + "/ci/" + example + "-values.yaml" }

func needHelm(t *testing.T) {
	testenv.Full(t)
	t.Parallel()
	testenv.Programs(t, "helm")
}

func TestChartLints(t *testing.T) {
	needHelm(t)
	for _, example := range examples {
		run(t, "", "helm", "lint", "--strict", chart, valuesOf(example))
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	needHelm(t)
	for _, c := range []struct{ example, set, want string }{
		{"fake", "backend=", "set backend"},
		{"fake", "backend=hosts", "set hosts.file"},
		{"fake", "replicas=2", "needs state.etcd.endpoints"},
		{"fake", "replicaCount=2", "replicaCount"},
		{"proxmox", "proxmox.caSecret=", "proxmox.fingerprints"},
		{"proxmox", "tls.certSecret=", "needs tls.certSecret"},
		{"hosts", "state.keySecret=", "needs state.keySecret"},
	} {
		output, err := exec.Command("helm", "template", chart, valuesOf(c.example), "--set", c.set).CombinedOutput()
		assert.Error(t, err, c.set)
		assert.Contains(t, string(output), c.want)
	}
}

func TestChartStartsTheProviderOnProxmox(t *testing.T) {
	needHelm(t)
	cluster, ca := rig.StartSim(t, sim.Config{Nodes: []string{"pve1", "pve2"}}), rig.NewCA(t)
	manifests := run(t, "", "helm", "template", chart, valuesOf("proxmox"),
		"--set", "proxmox.apiURLs={"+strings.Join(cluster.URLs(), ",")+"}",
		"--set", "proxmox.pool="+cluster.Pool(), "--set", "proxmox.tokenID="+cluster.Token().ID)
	pod := startPod(t, manifests, map[string]files{
		"proxmox-token": {"token": cluster.Token().Secret},
		"proxmox-ca":    {"ca.crt": string(cluster.CAPEM())},
		"drover-tls":    keyPair(t, ca.Issue(t)),
		"bigfleet-ca":   {"ca.crt": read(t, ca.CertFile)},
	})
	pod.AwaitLog(`serving CapacityProvider.* provider=dc1 proxmox_backend=proxmox security=mTLS offerings=1 zones=pve1 `)
	assert.Equal(t, []int{http.StatusOK, http.StatusOK}, probe(t, pod))
}

func TestChartStartsALeaderAndAStandbyOnHosts(t *testing.T) {
	needHelm(t)
	fleet, ca := rig.StartFleet(t, ""), rig.NewCA(t)
	server := ca.Issue(t)
	etcd := rig.StartEtcd(t, 1, "https", "--cert-file", server.CertFile, "--key-file", server.KeyFile, "--client-cert-auth", "--trusted-ca-file", ca.CertFile)

	// The fleet's own hosts file says where its credentials are.
	credential := func(key string) string { return read(t, submatches(key+`: "(.*?)"`, read(t, fleet.File()))[0]) }
	agents := `hosts.file.agents=[{"zone": "rack1", "url": "` + fleet.Hosts["a"].URL + `", "token_file": "../hosts/token",
		"ca_file": "../hosts/ca", "cert_file": "../hosts/cert", "key_file": "../hosts/key"}]`
	manifests := run(t, "", "helm", "template", chart, valuesOf("hosts"), "--set-json", agents, "--set", "state.etcd.endpoints={"+etcd.Endpoints[0]+"}")
	secrets := map[string]files{
		"agents":      {"token": credential("token_file"), "ca": credential("ca_file"), "cert": credential("cert_file"), "key": credential("key_file")},
		"state-key":   {"key": strings.Repeat("5a", 32)},
		"etcd-ca":     {"ca.crt": read(t, ca.CertFile)},
		"etcd-client": keyPair(t, ca.Issue(t)),
	}
	leader := startPod(t, manifests, secrets)
	leader.AwaitLog(`serving CapacityProvider.* provider=lab proxmox_backend=hosts`)
	standby := startPod(t, manifests, secrets)
	standby.AwaitLog("standing by")
	assert.Equal(t, []int{http.StatusOK, http.StatusServiceUnavailable}, probe(t, standby))

	// DroverNoActiveProvider relies on this.
	_, page := get(t, standby, "/metrics")
	assert.Contains(t, page, "bigfleet_proxmox_panics_total")
	assert.NotContains(t, page, "bigfleet_proxmox_machines")

	require.Zero(t, leader.Stop())
	standby.AwaitLog("serving CapacityProvider")
	assert.Equal(t, []int{http.StatusOK, http.StatusOK}, probe(t, standby))
}

// files are the contents of a volume, by name.
type files map[string]string

func keyPair(t *testing.T, c rig.Certificate) files {
	return files{"tls.crt": read(t, c.CertFile), "tls.key": read(t, c.KeyFile)}
}

type podSpec struct {
	Containers []struct {
		Args         []string
		VolumeMounts []struct {
			Name string
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
	}
	Volumes []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Secret    struct {
			Name string `yaml:"secretName"`
		}
	}
}

// startPod stands in for a kubelet: it lays out the Deployment's volumes under a directory, and runs its arguments there.
func startPod(t *testing.T, manifests string, secrets map[string]files) *rig.Process {
	var pod podSpec
	configMaps := map[string]files{}
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		var object struct {
			Kind     string
			Metadata struct{ Name string }
			Data     files
			Spec     struct{ Template struct{ Spec podSpec } }
		}
		require.NoError(t, yaml.Unmarshal([]byte(document), &object))
		switch object.Kind {
		case "ConfigMap":
			configMaps[object.Metadata.Name] = object.Data
		case "Deployment":
			pod = object.Spec.Template.Spec
		}
	}
	volumes := map[string]files{}
	for _, volume := range pod.Volumes {
		if volumes[volume.Name] = secrets[volume.Secret.Name]; volume.ConfigMap.Name != "" {
			volumes[volume.Name] = configMaps[volume.ConfigMap.Name]
		}
	}
	root := t.TempDir()
	for _, mount := range pod.Containers[0].VolumeMounts {
		require.NoError(t, os.MkdirAll(root+mount.Path, 0o700))
		for name, content := range volumes[mount.Name] {
			require.NoError(t, os.WriteFile(filepath.Join(root, mount.Path, name), []byte(content), 0o440))
		}
	}
	relocate := strings.NewReplacer("=/", "="+root+"/", "=:9000", "=127.0.0.1:0", "=:9090", "=127.0.0.1:0")
	cmd := exec.Command(testenv.Binary(t, "drover"))
	for _, arg := range pod.Containers[0].Args {
		cmd.Args = append(cmd.Args, relocate.Replace(arg))
	}
	return rig.Start(t, cmd)
}

// probe returns the statuses of the liveness and readiness probes.
func probe(t *testing.T, pod *rig.Process) []int {
	live, _ := get(t, pod, "/healthz")
	ready, _ := get(t, pod, "/readyz")
	return []int{live, ready}
}

func get(t *testing.T, pod *rig.Process, path string) (status int, body string) {
	reply, err := http.Get("http://" + pod.AwaitLog(`metrics_addr=(\S+)\n`)[1] + path)
	require.NoError(t, err)
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return reply.StatusCode, string(content)
}
