// Package sim simulates a Proxmox VE cluster's HTTPS API, with its tasks, locks, privileges and stale reads.
//
// Start a cluster, point a client at URL with CAPEM and Token, and look at the outcome with VMs, Volumes and
// Requests. The methods in faults.go and mishaps.go make things go wrong.
package sim

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const workersPerNode = 3

// Cluster is a running simulation. Its methods may be called concurrently.
type Cluster struct {
	cfg    Config
	routes []*route
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	ca     *authority
	nodes  []*node
	born   time.Time

	droverToken, adminToken Token

	// Handlers and tasks hold mu whenever they are not waiting, so they interleave only where time passes.
	mu         sync.Mutex
	lat        Latencies
	access     access
	options    datacenterOptions
	vms        map[int]*vm
	volumes    map[volumeKey]*Volume
	pools      map[string]*pool
	ha         map[int]string // the state requested for each HA resource
	broadcasts map[int]broadcast
	locks      map[string]*lock
	cloning    map[string]int // clones under way, by the name of their storage's lock
	tasks      map[string]*task
	lastPID    int
	mishaps
	log requestLog
}

type node struct {
	name        string
	url         string
	fingerprint string
	server      *http.Server
	workers     chan struct{}
	down        atomic.Bool
	tasks       []*task // oldest first
}

// Start builds a cluster and serves it on one listener per node.
func Start(cfg Config) (*Cluster, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	c := &Cluster{
		cfg: cfg, lat: *cfg.Latencies, routes: allRoutes(cfg.Version), born: time.Now(), lastPID: 0x1000,
		access: newAccess(cfg.Version), mishaps: newMishaps(),
		vms: map[int]*vm{}, volumes: map[volumeKey]*Volume{}, pools: map[string]*pool{cfg.Pool: {}},
		ha: map[int]string{}, broadcasts: map[int]broadcast{}, locks: map[string]*lock{},
		cloning: map[string]int{}, tasks: map[string]*task{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	for _, name := range cfg.Nodes {
		c.nodes = append(c.nodes, &node{name: name, workers: make(chan struct{}, workersPerNode)})
	}
	if err := c.boot(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) boot() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adminToken = c.access.addToken(rootUser, "admin", false).Token
	if c.droverToken, err = c.grantToken("drover", c.DroverGrants()); err != nil {
		return err
	}
	for _, t := range c.cfg.Templates {
		if err := c.addTemplate(t); err != nil {
			return fmt.Errorf("template %d: %w", t.VMID, err)
		}
	}
	c.broadcast()
	c.spawn(c.runPvestatd)
	if c.cfg.InProcess {
		for _, n := range c.nodes {
			n.url = "https://" + n.name + ".sim.invalid:8006" + basePath
		}
		return nil
	}
	if c.ca, err = newAuthority(); err != nil {
		return err
	}
	addr := c.cfg.Addr
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return fmt.Errorf("the address must be HOST:PORT: %w", err)
	}
	for _, n := range c.nodes {
		if err := c.listen(n, addr); err != nil {
			return fmt.Errorf("serve node %s: %w", n.name, err)
		}
		addr = net.JoinHostPort(host, "0")
	}
	return nil
}

// Close stops serving, ends every task and destroys every guest. It is safe to repeat.
func (c *Cluster) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	for _, n := range c.nodes {
		if n.server != nil {
			_ = n.server.Close() // the only error is the listener's, which is gone either way
		}
	}
	c.wg.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.vms {
		if v.guest != nil {
			v.guest.Destroy()
			v.guest = nil
		}
	}
}

// spawn runs f in the background, holding mu. The caller holds mu. Once the cluster is closed, f is dropped.
func (c *Cluster) spawn(f func()) {
	if c.ctx.Err() != nil {
		return
	}
	c.wg.Go(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		f()
	})
}

func (c *Cluster) node(name string) *node {
	for _, n := range c.nodes {
		if n.name == name {
			return n
		}
	}
	return nil
}

// URL returns the first node's API base, such as https://127.0.0.1:8006/api2/json.
func (c *Cluster) URL() string { return c.nodes[0].url }

// URLs returns every node's API base, in the order of Nodes.
func (c *Cluster) URLs() []string { return each(c.nodes, func(n *node) string { return n.url }) }

// Nodes returns the nodes' names.
func (c *Cluster) Nodes() []string { return each(c.nodes, func(n *node) string { return n.name }) }

// Fingerprints returns the SHA-256 of every node's certificate as AA:BB:..., in the order of Nodes.
func (c *Cluster) Fingerprints() []string {
	return each(c.nodes, func(n *node) string { return n.fingerprint })
}

// CAPEM returns the certificate of the cluster's CA.
func (c *Cluster) CAPEM() []byte { return c.ca.pem() }

// Pool returns the name of the pool that Token is scoped to.
func (c *Cluster) Pool() string { return c.cfg.Pool }

// SetLatencies changes the pace of whatever begins afterwards. KeepAlive is fixed at Start.
func (c *Cluster) SetLatencies(change func(*Latencies)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.lat)
}

func each[T, U any](items []T, f func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}
