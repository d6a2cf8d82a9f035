package sim

import (
	"context"
	"fmt"
	"time"

	"drover/internal/wait"
)

// Everything here is called with mu held, and lets go of it while it waits.

func (c *Cluster) unlocked(f func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	f()
}

func (c *Cluster) sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		c.unlocked(func() { _ = wait.Sleep(ctx, d) })
	}
	return context.Cause(ctx)
}

func (c *Cluster) await(ctx context.Context, done <-chan struct{}) error {
	c.unlocked(func() {
		select {
		case <-done:
		case <-ctx.Done():
		}
	})
	return context.Cause(ctx)
}

// lock exists while it is held. Waiters race for it; they do not queue.
type lock struct {
	holders int
	shared  bool
	freed   chan struct{}
}

// lockSpec names a lock and says how waiting for it fails.
type lockSpec struct {
	name      string
	shared    bool
	timeout   time.Duration
	onTimeout error
}

func (c *Cluster) acquire(ctx context.Context, spec lockSpec) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, spec.timeout, spec.onTimeout)
	defer cancel()
	l := c.locks[spec.name]
	for ; l != nil && (!l.shared || !spec.shared); l = c.locks[spec.name] {
		if err := c.await(ctx, l.freed); err != nil {
			return nil, err
		}
	}
	if l == nil {
		l = &lock{shared: spec.shared, freed: make(chan struct{})}
		c.locks[spec.name] = l
	}
	l.holders++
	return func() {
		if l.holders--; l.holders == 0 {
			delete(c.locks, spec.name)
			close(l.freed)
		}
	}, nil
}

func (c *Cluster) withLock(ctx context.Context, spec lockSpec, f func() error) error {
	release, err := c.acquire(ctx, spec)
	if err != nil {
		return err
	}
	defer release()
	return f()
}

func fileLock(node, path string, timeout time.Duration) lockSpec {
	return lockSpec{name: node + ":" + path, timeout: timeout, onTimeout: fail("can't lock file '%s' - got timeout", path)}
}

func (c *Cluster) vmLock(node string, vmid int) lockSpec {
	return fileLock(node, fmt.Sprintf("/var/lock/qemu-server/lock-%d.conf", vmid), c.lat.VMLock)
}

func (c *Cluster) storageLock(s *Storage, node string) lockSpec {
	if !s.Shared {
		return fileLock(node, "/var/lock/pve-manager/pve-storage-"+s.Name, c.lat.StorageLock)
	}
	return lockSpec{
		name: "storage-" + s.Name, timeout: c.lat.StorageLock,
		onTimeout: fail("cfs-lock 'storage-%s' error: got lock request timeout", s.Name),
	}
}

// slowed stretches d by the other clones that are under way onto a storage.
func (c *Cluster) slowed(d time.Duration, s *Storage, node string) time.Duration {
	others := max(c.cloning[c.storageLock(s, node).name]-1, 0)
	return time.Duration(float64(d) * (1 + c.lat.Contention*float64(others)))
}

// occupyStorage takes the time of allocating or freeing a volume, under the storage's lock.
func (c *Cluster) occupyStorage(ctx context.Context, s *Storage, node string) error {
	return c.withLock(ctx, c.storageLock(s, node), func() error {
		d := c.slowed(c.lat.Allocate, s, node)
		if !s.Shared || d <= c.lat.StorageLockHold {
			return c.sleep(ctx, d)
		}
		if err := c.sleep(ctx, c.lat.StorageLockHold); err != nil {
			return err
		}
		return fail("'storage-%s'-locked command timed out - aborting", s.Name)
	})
}
