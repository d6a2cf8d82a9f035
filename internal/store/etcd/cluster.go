// Package etcd keeps a store in etcd, for whichever of several processes is elected to use it.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const (
	// Scheme begins the address of a store.
	Scheme = "etcd://"
	// leaseSeconds is about how long a dead leader holds up its successor.
	leaseSeconds = 5
	// attemptTimeout is how long a silent member is waited for, before another is tried.
	attemptTimeout = 1500 * time.Millisecond
)

// Config says where the store is, and how to get in.
type Config struct {
	// URL is etcd://HOST:PORT[,HOST:PORT]/PREFIX.
	URL string
	// TLS is nil for plaintext.
	TLS            *tls.Config
	User, Password string
}

// Cluster is a way to an etcd cluster, and a prefix in it.
type Cluster struct {
	config clientv3.Config
	prefix string
}

// New checks the configuration. It does not use the network.
func New(config Config) (*Cluster, error) {
	if strings.Contains(config.URL, "@") {
		return nil, errors.New("an etcd address takes no credentials; use --etcd-user and --etcd-password-file")
	}
	members, prefix, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(config.URL), Scheme), "/")
	if prefix = strings.Trim(prefix, "/"); prefix == "" {
		return nil, fmt.Errorf("%q has no prefix; write etcd://HOST:PORT[,HOST:PORT]/PREFIX", config.URL)
	}
	c := &Cluster{prefix: "/" + prefix + "/", config: clientv3.Config{
		TLS: config.TLS, Username: config.User, Password: config.Password, Logger: zap.NewNop(),
		DialTimeout: leaseSeconds * time.Second, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 2 * time.Second,
	}}
	for member := range strings.SplitSeq(members, ",") {
		member = strings.TrimSpace(member)
		if host, port, err := net.SplitHostPort(member); err != nil || host == "" || port == "" {
			return nil, fmt.Errorf("etcd member %q is not HOST:PORT", member)
		}
		c.config.Endpoints = append(c.config.Endpoints, member)
	}
	return c, nil
}

// The keys under the prefix. Each begins with a colon, so that no store's keys are inside another's prefix.
func (c *Cluster) candidates() string { return c.prefix + ":leader/" }
func (c *Cluster) data() string       { return c.prefix + ":data/" }
func (c *Cluster) sequence() string   { return c.prefix + ":sequence" }

// Lead waits until this process is elected. Its note is shown to those who wait behind it. If it has to wait,
// it calls standingBy with the leader's note, and gives up if that returns an error.
func (c *Cluster) Lead(ctx context.Context, note string, standingBy func(leadersNote string) error) (_ *Term, err error) {
	t, err := c.stand(ctx, note)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = t.Close() // the lease runs out anyway
		}
	}()
	// Polling, unlike a watch, does not hang on a member that has been cut off.
	for told := false; ; told = true {
		var oldest *clientv3.GetResponse
		err := t.try(ctx, func(ctx context.Context) (err error) {
			oldest, err = t.client.Get(ctx, c.candidates(), clientv3.WithFirstCreate()...)
			return err
		})
		switch {
		case err != nil:
			return nil, err
		case len(oldest.Kvs) == 0:
			return nil, ErrDeposed
		case string(oldest.Kvs[0].Key) == t.key:
			return t, t.takeOver(ctx)
		case !told:
			if err := standingBy(string(oldest.Kvs[0].Value)); err != nil {
				return nil, err
			}
		}
		if err := t.pause(ctx, 200*time.Millisecond); err != nil {
			return nil, err
		}
	}
}
