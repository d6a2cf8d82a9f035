//go:build linux

package shipping

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/rig"
)

// TestChartInKubernetes has a real API server and real controllers, but no kubelet: it sets pods' readiness itself.
func TestChartInKubernetes(t *testing.T) {
	if os.Getenv("DROVER_TEST_KUBERNETES") != "1" {
		t.Skip("slow; make test-kubernetes runs it")
	}
	testenv.Root(t) // for a network namespace in which the ports are free
	testenv.Programs(t, "helm", "kubectl", "kube-apiserver", "kube-controller-manager")
	startControlPlane(t)
	kubectl := func(args ...string) string { return run(t, "", append([]string{"kubectl"}, args...)...) }
	kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
	kubectl("create", "serviceaccount", "default")
	kubectl("create", "-f", "testdata/podmonitor-crd.yaml")
	kubectl("wait", "--for=condition=Established", "--timeout=5m", "crd/podmonitors.monitoring.coreos.com")

	for _, example := range examples {
		manifests := rig.WriteFile(t, "manifests.yaml", run(t, "", "helm", "template", example, chart, valuesOf(example)))
		kubectl("create", "--dry-run=server", "--validate=strict", "-f", manifests)
		run(t, "", "helm", "install", example, chart, valuesOf(example))
	}
	const images = "jsonpath={.items[*].spec.containers[0].image}"
	awaitOutput(t, "drover:test drover:test drover:test drover:test drover:test", "get", "pods", "-o", images)

	// A rollout that waited for a new pod to be ready would never remove this one.
	const replicas = "--selector=app.kubernetes.io/instance=hosts"
	leader := strings.Fields(kubectl("get", "pods", replicas, "-o", "name"))[0]
	kubectl("patch", leader, "--subresource=status", "-p", `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)
	awaitOutput(t, "1", "get", "deployment/hosts-drover", "-o", "jsonpath={.status.availableReplicas}")
	run(t, "", "helm", "upgrade", "hosts", chart, valuesOf("hosts"), "--set", "image.tag=next")
	awaitOutput(t, "drover:next drover:next drover:next", "get", "pods", replicas, "-o", images)
	assert.Empty(t, kubectl("get", "deployment/hosts-drover", "-o", `jsonpath={.status.conditions[?(@.type=="Progressing")]}`), "it must have no deadline")

	run(t, "", "helm", "uninstall", "proxmox")
	assert.Empty(t, kubectl("get", "pvc/proxmox-drover", "-o", "jsonpath={.metadata.deletionTimestamp}"))
}

func startControlPlane(t *testing.T) {
	ca, etcd := rig.NewCA(t), rig.StartEtcd(t, 1, "http")
	server := ca.Issue(t)
	kubeconfig := rig.WriteFile(t, "kubeconfig", fmt.Sprintf(`
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: %q}}]
users: [{name: test, user: {token: test}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test`, ca.CertFile))
	t.Setenv("KUBECONFIG", kubeconfig)
	t.Setenv("HOME", t.TempDir())
	apiServer := rig.Start(t, exec.Command("kube-apiserver", "--etcd-servers", "http://"+etcd.Endpoints[0],
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
		"--tls-cert-file", server.CertFile, "--tls-private-key-file", server.KeyFile,
		"--token-auth-file", rig.WriteFile(t, "tokens", "test,admin,admin,system:masters"), "--service-cluster-ip-range", "10.96.0.0/12",
		"--service-account-issuer", "test", "--service-account-key-file", server.CertFile, "--service-account-signing-key-file", server.KeyFile))
	patiently(t, "the API server", func() error {
		require.False(t, apiServer.Exited())
		return exec.Command("kubectl", "get", "namespace", "default").Run()
	})
	rig.Start(t, exec.Command("kube-controller-manager", "--kubeconfig", kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--controllers", "deployment,replicaset"))
}

func awaitOutput(t *testing.T, want string, args ...string) {
	t.Helper()
	patiently(t, fmt.Sprintf("kubectl %v to print %q", args, want), func() error {
		if got, err := exec.Command("kubectl", args...).CombinedOutput(); err != nil || string(got) != want {
			return fmt.Errorf("it prints %q", got)
		}
		return nil
	})
}
