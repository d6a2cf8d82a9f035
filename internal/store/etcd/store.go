package etcd

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/store"
)

const scanPage = 10_000

// takeOver learns where the last leader's commits ended.
func (t *Term) takeOver(ctx context.Context) error {
	return t.try(ctx, func(ctx context.Context) error {
		key := t.cluster.sequence()
		reply, err := t.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
			Then(clientv3.OpPut(key, "first")).Else(clientv3.OpGet(key)).Commit()
		if err == nil {
			if t.commits = "first"; !reply.Succeeded {
				t.commits = string(reply.Responses[0].GetResponseRange().Kvs[0].Value)
			}
		}
		return err
	})
}

// write is repeated until its outcome is known. Each commit replaces the value of the sequence key and depends on the
// one before, so an attempt that etcd receives late, or twice, does nothing.
func (t *Term) write(changes []store.Change) error {
	sequence, next := t.cluster.sequence(), rand.Text()
	ops := []clientv3.Op{clientv3.OpPut(sequence, next)}
	for _, change := range changes {
		if key := t.cluster.data() + change.Key; change.Value == nil {
			ops = append(ops, clientv3.OpDelete(key))
		} else {
			ops = append(ops, clientv3.OpPut(key, string(change.Value)))
		}
	}
	attempts := 0
	err := t.try(t.lasts, func(ctx context.Context) error {
		attempts++
		reply, err := t.client.Txn(ctx).If(t.leads(), clientv3.Compare(clientv3.Value(sequence), "=", t.commits)).
			Then(ops...).Else(clientv3.OpGet(sequence)).Commit()
		if err != nil || reply.Succeeded {
			return err
		}
		if found := reply.Responses[0].GetResponseRange().Kvs; len(found) == 1 && string(found[0].Value) == next {
			return nil
		}
		t.end(ErrDeposed)
		return ErrDeposed
	})
	if err == nil {
		t.commits = next
	} else if attempts > 1 {
		// An earlier attempt may have taken effect. Only loading the state again can tell.
		t.end(fmt.Errorf("a write to etcd has an unknown outcome: %w", err))
	}
	return err
}

func (t *Term) get(key string, options ...clientv3.OpOption) (reply *clientv3.GetResponse, err error) {
	err = t.try(t.lasts, func(ctx context.Context) error {
		reply, err = t.client.Get(ctx, key, options...)
		return err
	})
	return reply, err
}

func (t *Term) Get(key string) ([]byte, error) {
	reply, err := t.get(t.cluster.data() + key)
	if err != nil || len(reply.Kvs) == 0 {
		return nil, err
	}
	return reply.Kvs[0].Value, nil
}

func (t *Term) Scan(prefix string, visit func(key string, value []byte) error) error {
	from, revision := t.cluster.data()+prefix, int64(0)
	end := clientv3.GetPrefixRangeEnd(from)
	for {
		page, err := t.get(from, clientv3.WithRange(end), clientv3.WithLimit(scanPage), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		for _, pair := range page.Kvs {
			if err := visit(strings.TrimPrefix(string(pair.Key), t.cluster.data()), pair.Value); err != nil {
				return err
			}
			from = string(pair.Key) + "\x00"
		}
		if !page.More {
			return nil
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
	}
}
