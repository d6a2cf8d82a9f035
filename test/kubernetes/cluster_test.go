//go:build linux

package kubernetes

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/rig"
)

// cluster is a control plane of plain processes in the tests' own namespace, set up by kubeadm as a real one is.
type cluster struct {
	dir, endpoint string
	token, caHash string
}

func startCluster(t *testing.T, ip string) *cluster {
	testenv.Programs(t, "kubeadm", "kubectl", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
	c := &cluster{dir: t.TempDir(), endpoint: ip + ":6443"}
	// A pinned version keeps kubeadm from asking the internet for one.
	config := fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {name: control-plane}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
`, ip, c.must(t, "kubeadm", "version", "-o", "short"))
	// The uploaded configuration must not have this machine's paths, because nodes would take them over.
	uploaded, local := rig.WriteFile(t, "kubeadm.yaml", config), rig.WriteFile(t, "kubeadm.yaml", config+"certificatesDir: "+c.dir)
	c.must(t, "kubeadm", "init", "phase", "certs", "all", "--config", local)
	c.must(t, "kubeadm", "init", "phase", "kubeconfig", "super-admin", "--config", local, "--kubeconfig-dir", c.dir)

	c.start(t, "etcd --data-dir etcd-data --log-level warn --logger zap")
	c.start(t, `kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address `+ip+`
		--authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --enable-bootstrap-token-auth
		--client-ca-file ca.crt --tls-cert-file apiserver.crt --tls-private-key-file apiserver.key
		--kubelet-client-certificate apiserver-kubelet-client.crt --kubelet-client-key apiserver-kubelet-client.key
		--kubelet-preferred-address-types InternalIP --service-cluster-ip-range 10.96.0.0/12
		--service-account-issuer drover-test --service-account-key-file sa.pub --service-account-signing-key-file sa.key`)
	c.await(t, "ok", "get", "--raw", "/readyz")
	const controller = " --kubeconfig super-admin.conf --leader-elect=false --secure-port 0"
	c.start(t, "kube-scheduler"+controller)
	// The long grace period keeps a starved guest Ready, and leaves it to the reset to make a Node not so.
	c.start(t, "kube-controller-manager"+controller+` --controllers *,bootstrapsigner --node-monitor-grace-period 30m
		--cluster-signing-cert-file ca.crt --cluster-signing-key-file ca.key --root-ca-file ca.crt --service-account-private-key-file sa.key`)

	c.must(t, "kubeadm", "init", "phase", "upload-config", "all", "--config", uploaded, "--kubeconfig", c.kubeconfig())
	c.must(t, "kubeadm", "init", "phase", "bootstrap-token", "--config", uploaded, "--kubeconfig", c.kubeconfig())
	join := strings.Fields(c.must(t, "kubeadm", "token", "create", "--print-join-command", "--config", uploaded, "--kubeconfig", c.kubeconfig()))
	require.Len(t, join, 7, "kubeadm join ENDPOINT --token TOKEN --discovery-token-ca-cert-hash HASH")
	c.token, c.caHash = join[4], join[6]
	c.kubectl(t, "create", "clusterrolebinding", "logs", "--clusterrole", "system:kubelet-api-admin", "--user", "kube-apiserver-kubelet-client")
	c.await(t, "serviceaccount/default", "get", "serviceaccount", "default", "-o", "name")
	return c
}

func (c *cluster) kubeconfig() string { return filepath.Join(c.dir, "super-admin.conf") }

func (c *cluster) start(t *testing.T, line string) {
	argv := strings.Fields(line)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = c.dir
	rig.Start(t, cmd)
}

// try runs a program as the cluster's administrator.
func (c *cluster) try(argv ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "HOME="+c.dir, "KUBECONFIG="+c.kubeconfig()), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%v: %w: %s", argv, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), err
}

func (c *cluster) must(t *testing.T, argv ...string) string {
	t.Helper()
	output, err := c.try(argv...)
	require.NoError(t, err)
	return output
}

func (c *cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return c.must(t, append([]string{"kubectl"}, args...)...)
}

// await repeats kubectl until it prints what is wanted.
func (c *cluster) await(t *testing.T, want string, args ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("kubectl %v to print %q", args, want), func() error {
		got, err := c.try(append([]string{"kubectl"}, args...)...)
		if err == nil && got != want {
			return fmt.Errorf("it prints %q", got)
		}
		return err
	})
}

// leastPrivilege installs deploy/rbac as the manual says, and returns the kubeconfig.
func (c *cluster) leastPrivilege(t *testing.T) string {
	c.kubectl(t, "apply", "-f", "../../deploy/rbac/drover-node.yaml")
	return c.must(t, "../../deploy/rbac/kubeconfig.sh")
}
