//go:build linux

package kubernetes

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/test/contract"
)

const (
	guestKubeconfig = "/etc/drover/kubeconfig"
	readyCondition  = `jsonpath={.status.conditions[?(@.type=="Ready")].status}`
)

// TestNodeLife is one story, because each boot takes minutes under emulation. A failed step ends it.
func TestNodeLife(t *testing.T) {
	slow(t)
	s := startSite(t)
	first, second := s.shard.In()[0], s.shard.In()[1]
	s.shard.Begin(contract.Plain(contract.Create, first))
	c := startCluster(t, s.Address(1))
	installBusybox := serveBusybox(t, s.Address(1))
	s.shard.Await(first, contract.Idle)
	name := s.inGuest(t, first, "uname -n")

	step := func(title string, run func(t *testing.T)) {
		if !t.Failed() {
			t.Run(title, func(t *testing.T) {
				s.shard.T = t
				run(t)
			})
		}
	}
	node := func(t *testing.T, format string) string { return c.kubectl(t, "get", "node", name, "-o", format) }
	// rejoin leaves the waiting pod running on the node.
	rejoin := func(t *testing.T, blob string) {
		s.shard.Do(configure(first, blob))
		require.Equal(t, "True", node(t, readyCondition))
		require.Empty(t, node(t, "jsonpath={.spec.unschedulable}"))
		c.awaitWeb(t)
	}
	drain := func(t *testing.T, grace int64) {
		s.shard.Do(contract.Call{Step: contract.Drain, ID: first, Grace: grace})
		require.Empty(t, c.kubectl(t, "get", "pods", "-l", "app=web", "--field-selector", "spec.nodeName="+name, "-o", "name"))
		require.Equal(t, "asked", s.inGuest(t, first, "cat /run/web/stop && rm -r /run/web"), "the pod was asked to stop")
		require.Empty(t, s.inGuest(t, first, "pgrep -a busybox || true; find /etc/kubernetes /var/lib/kubelet -type f"), "left in the guest")
	}

	step("configured only once Ready, across a restart of the guest agent", func(t *testing.T) {
		s.shard.Begin(configure(first, "echo ran >>/run/hook-runs\nsystemctl restart qemu-guest-agent\n"+installBusybox+c.join()))
		// With no pod network the node joins and stays not Ready.
		eventually(t, "kubeadm to end", func() error {
			m := s.shard.Get(first)
			require.Equal(t, contract.Configuring, m.GetState(), m.GetLastError())
			// Until there is a Node the guest agent may be restarting, and would lose a command.
			if _, err := c.try("kubectl", "get", "node", name); err != nil {
				return err
			}
			if s.inGuest(t, first, "cat /run/drover-node/*/hook.*/result || true") != "0" {
				return errors.New("the hook has not succeeded")
			}
			return nil
		})
		c.await(t, "False", "get", "node", name, "-o", readyCondition)
		require.Equal(t, "ran", s.inGuest(t, first, "sleep 10; cat /run/hook-runs"))
		require.Equal(t, contract.Configuring, s.shard.Get(first).GetState())

		s.inGuest(t, first, installPodNetwork)
		s.shard.Await(first, contract.Configured)
		require.Equal(t, "True", node(t, readyCondition))
	})
	step("pods run", func(t *testing.T) {
		c.kubectl(t, "apply", "-f", "testdata/web.yaml", "-f", "testdata/daemon.yaml")
		c.awaitWeb(t)
		c.await(t, "1", "get", "daemonset", "daemon", "-o", "jsonpath={.status.numberReady}")
	})
	step("drain with the kubelet's credential", func(t *testing.T) {
		drain(t, 300)
		require.Equal(t, "False", node(t, readyCondition))
		require.Equal(t, "true", node(t, "jsonpath={.spec.unschedulable}"))
	})
	step("join again under the cordoned Node", func(t *testing.T) { rejoin(t, c.join()) })

	var deliverCredential string
	step("drain a stubborn pod with the shipped credential and grace 0", func(t *testing.T) {
		deliverCredential = "install -D -m 600 /dev/stdin " + guestKubeconfig + " <<'END'\n" + c.leastPrivilege(t) + "\nEND\n"
		s.inGuest(t, first, deliverCredential+"touch /run/web/stubborn")
		s.restartProvider("--guest-kubeconfig", guestKubeconfig)
		drain(t, 0)
		require.Empty(t, c.kubectl(t, "get", "nodes", "-o", "name"))
	})
	step("join again as a new Node", func(t *testing.T) { rejoin(t, deliverCredential+c.join()) })

	step("a disruption budget fails the drain", func(t *testing.T) {
		s.shard.Begin(contract.Plain(contract.Create, second)) // it boots while the drain waits
		pod := c.awaitWeb(t)
		c.kubectl(t, "create", "poddisruptionbudget", "web", "--selector", "app=web", "--min-available", "1")
		c.await(t, "1", "get", "poddisruptionbudget", "web", "-o", "jsonpath={.status.currentHealthy}")
		s.shard.Begin(contract.Call{Step: contract.Drain, ID: first})
		reason := s.shard.Await(first, contract.Failed).GetLastError()
		t.Log(reason)
		require.Contains(t, reason, "default/"+pod)
		require.Contains(t, reason, "would violate the pod's disruption budget")
		require.Equal(t, pod, c.awaitWeb(t), "the pod goes on")
	})
	step("a bad token fails the join and is not shown", func(t *testing.T) {
		const secret = "0wr0ngs3cr3tpart"
		id, realSecret, _ := strings.Cut(c.token, ".")
		s.shard.Await(second, contract.Idle)
		// The trace puts the token in the hook's output.
		s.shard.Begin(configure(second, "set -x\n"+c.impatientJoin(id+"."+secret)))
		reason := s.shard.Await(second, contract.Failed).GetLastError()
		t.Log(reason)
		require.Contains(t, reason, "failed to verify JWS signature")
		require.Contains(t, reason, "[redacted]")
		s.provider.AwaitLog(`kind=Configure .*outcome=error .*failed to verify JWS signature`)
		for _, hidden := range []string{secret, realSecret} {
			require.NotContains(t, reason, hidden)
			require.NotContains(t, s.logs(), hidden)
		}
	})
}

func configure(id, script string) contract.Call {
	return contract.Call{Step: contract.Configure, ID: id, Cluster: "blue", Blob: []byte("set -e\n" + script)}
}

// join is the command that kubeadm prints for a new node.
func (c *cluster) join() string {
	return fmt.Sprintf("kubeadm join %s --token %s --discovery-token-ca-cert-hash %s\n", c.endpoint, c.token, c.caHash)
}

// impatientJoin gives up on a token well before kubeadm's usual five minutes.
func (c *cluster) impatientJoin(token string) string {
	return fmt.Sprintf(`token=%s
cat >/run/join.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {apiServerEndpoint: "%s", token: $token, caCertHashes: ["%s"]}}
timeouts: {discovery: 20s}
END
kubeadm join --config /run/join.yaml
`, token, c.endpoint, c.caHash)
}

// awaitWeb returns the name of the web pod, once its kubelet shows that it runs.
func (c *cluster) awaitWeb(t *testing.T) string {
	t.Helper()
	c.await(t, "serving", "logs", "deployment/web")
	return c.kubectl(t, "get", "pods", "-l", "app=web", "-o", "jsonpath={.items[*].metadata.name}")
}
