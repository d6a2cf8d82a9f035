package scripted

import (
	"slices"
	"sync"
	"time"
)

const (
	kubeletConfig       = "/etc/kubernetes/kubelet.conf"
	defaultGraceSeconds = 30
)

// NodeState is what the stand-in kubectl finds. A new guest is Ready, and has one pod that can be evicted.
type NodeState struct {
	// NotReady, if set, is the reason why the node is not Ready.
	NotReady string
	// HeartbeatAge is how long ago the kubelet last reported.
	HeartbeatAge time.Duration
	// Unreachable makes every kubectl fail.
	Unreachable bool
	// Frozen refuses to cordon and uncordon the node, as an admission policy might.
	Frozen   bool
	Cordoned bool
	Pods     []Pod

	// LastGraceSeconds is the grace period of the latest eviction, and Resets counts runs of kubeadm reset.
	LastGraceSeconds, Resets int
}

// Pod is a pod on the node.
type Pod struct {
	Namespace, Name string
	// Owner is the kind of its controller, if any. An empty Phase is Running.
	Owner, Phase string
	Mirror       bool
	// A Protected pod has a PodDisruptionBudget that refuses its eviction. A Terminating one never leaves.
	Protected, Terminating bool
}

// cluster is the guest's view of Kubernetes. It outlasts reboots.
type cluster struct {
	mu   sync.Mutex
	node NodeState
}

func (c *cluster) update(change func(*NodeState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.node)
}

// Node returns the node as it is now.
func (g *Guest) Node() (state NodeState) {
	g.cluster.update(func(n *NodeState) {
		state = *n
		state.Pods = slices.Clone(n.Pods)
	})
	return state
}

// UpdateNode changes what kubectl finds.
func (g *Guest) UpdateNode(change func(*NodeState)) { g.cluster.update(change) }
