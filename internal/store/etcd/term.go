package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"

	"drover/internal/store"
	"drover/internal/wait"
)

// ErrDeposed means that the term is over.
var ErrDeposed = errors.New("this provider no longer holds its lease in etcd")

// Term is one process's time as candidate and then leader. It is a store.Store that nobody else writes to while it lasts,
// and that refuses every write afterwards.
type Term struct {
	store.Grouper
	cluster *Cluster
	client  *clientv3.Client
	lease   clientv3.LeaseID
	// key exists for as long as the lease does. The oldest such key leads.
	key string
	// commits is the value of the sequence key.
	commits string

	lasts context.Context
	end   context.CancelCauseFunc
}

func (c *Cluster) stand(ctx context.Context, note string) (*Term, error) {
	client, err := clientv3.New(c.config)
	if err != nil {
		return nil, fmt.Errorf("connect to etcd: %w", err)
	}
	host, _ := os.Hostname() // only a hint for operators
	t := &Term{cluster: c, client: client}
	t.Write = t.write
	t.lasts, t.end = context.WithCancelCause(context.Background())

	ctx, cancel := context.WithTimeout(ctx, leaseSeconds*time.Second)
	defer cancel()
	err = t.try(ctx, func(ctx context.Context) error {
		lease, err := client.Grant(ctx, leaseSeconds)
		if err == nil {
			t.lease, t.key = lease.ID, fmt.Sprintf("%s%s/%x", c.candidates(), host, lease.ID)
		}
		return err
	})
	if err == nil {
		go t.renew()
		err = t.try(ctx, func(ctx context.Context) error {
			_, err := client.Put(ctx, t.key, note, clientv3.WithLease(t.lease))
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("stand for election in etcd: %w", err), t.Close())
	}
	return t, nil
}

// renew keeps the lease, and ends the term no later than etcd could.
func (t *Term) renew() {
	const ttl = leaseSeconds * time.Second
	expiry := time.AfterFunc(ttl, func() { t.end(fmt.Errorf("%w: it could not be renewed for %s", ErrDeposed, ttl)) })
	defer expiry.Stop()
	for pause := time.Duration(0); wait.Sleep(t.lasts, pause) == nil; {
		asked := time.Now()
		ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(t.lasts), attemptTimeout/2)
		_, err := t.client.KeepAliveOnce(ctx, t.lease)
		cancel()
		switch pause = 50 * time.Millisecond; {
		case err == nil:
			expiry.Reset(ttl - time.Since(asked))
			pause = ttl / 10
		case errors.Is(err, rpctypes.ErrLeaseNotFound):
			t.end(ErrDeposed)
		}
	}
}

// Context ends with the term, and its cause says why.
func (t *Term) Context() context.Context { return t.lasts }

// Confirm asks etcd whether the term still lasts. A clock would not do: it stands still in a paused VM.
func (t *Term) Confirm(ctx context.Context) error {
	return t.try(ctx, func(ctx context.Context) error {
		reply, err := t.client.Txn(ctx).If(t.leads()).Commit()
		if err == nil && !reply.Succeeded {
			t.end(ErrDeposed)
			return ErrDeposed
		}
		return err
	})
}

func (t *Term) leads() clientv3.Cmp {
	return clientv3.Compare(clientv3.LeaseValue(t.key), "=", t.lease)
}

// Close ends the term, and lets a successor take over at once.
func (t *Term) Close() error {
	t.end(ErrDeposed)
	for range t.cluster.config.Endpoints {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		_, err := t.client.Revoke(ctx, t.lease)
		cancel()
		if t.lease == 0 || err == nil || IsRefusal(err) {
			break
		}
	}
	return t.client.Close()
}

// try repeats a call, on one member after another, until etcd answers it or the term or ctx ends.
// Each attempt gets a little longer, in case it is the call that is slow.
func (t *Term) try(ctx context.Context, call func(context.Context) error) error {
	for timeout := attemptTimeout; ; timeout += 100 * time.Millisecond {
		if err := context.Cause(t.lasts); err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
		unhook := context.AfterFunc(t.lasts, cancel)
		err := call(attempt)
		unhook()
		cancel()
		if err == nil || IsRefusal(err) {
			return err
		}
		if ended := t.pause(ctx, 50*time.Millisecond); ended != nil {
			return fmt.Errorf("%w; last: %w", ended, err)
		}
	}
}

func (t *Term) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-t.lasts.Done():
		return context.Cause(t.lasts)
	}
}

// IsRefusal says that etcd understood a call and did not carry it out, so that repeating it will not help.
func IsRefusal(err error) bool {
	refusal, ok := errors.AsType[rpctypes.EtcdError](err)
	return ok && refusal.Code() != codes.Unavailable && refusal.Code() != codes.Unknown && !errors.Is(err, rpctypes.ErrTooManyRequests)
}
