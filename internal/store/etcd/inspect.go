package etcd

import (
	"context"
	"errors"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"drover/internal/store"
)

// Candidate is a process that leads or stands by.
type Candidate struct {
	// Name is its host and lease, and Note what it gave to Lead.
	Name, Note string
}

// Sight is what an onlooker finds under the prefix.
type Sight struct {
	// Candidates begin with the leader.
	Candidates []Candidate
	// Copy is nil if the store is empty.
	Copy *store.Memory
}

// Members are HOST:PORT.
func (c *Cluster) Members() []string { return c.config.Endpoints }

// Prefix begins and ends with a slash.
func (c *Cluster) Prefix() string { return c.prefix }

// Greet says why a member does not answer. It goes past etcd's client, which would report any fault as a timeout.
func (c *Cluster) Greet(ctx context.Context, member string) error {
	security := insecure.NewCredentials()
	if c.config.TLS != nil {
		security = credentials.NewTLS(c.config.TLS)
	}
	conn, err := grpc.NewClient(member, grpc.WithTransportCredentials(security))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, c.config.DialTimeout)
	defer cancel()
	_, err = etcdserverpb.NewMaintenanceClient(conn).Status(ctx, &etcdserverpb.StatusRequest{})
	// A refusal for want of credentials is an answer too.
	if reply := status.Convert(err); err != nil && (reply.Code() == codes.Unavailable || !IsRefusal(rpctypes.Error(err))) {
		return errors.New(reply.Message())
	}
	return nil
}

// Inspect fails where a candidate would, for want of a quorum or of rights. It stands for nothing, and changes no key.
func (c *Cluster) Inspect(ctx context.Context, members []string) (sight Sight, err error) {
	config := c.config
	config.Context, config.Endpoints = ctx, members
	client, err := clientv3.New(config)
	if err != nil {
		return sight, err
	}
	defer client.Close()
	asking, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), config.DialTimeout)
	defer cancel()
	// etcd checks the permissions of both branches, so the one that is never taken proves the right to write.
	reply, err := client.Txn(asking).If(clientv3.Compare(clientv3.Version(c.prefix), "<", 0)).Then(clientv3.OpPut(c.prefix, "")).
		Else(clientv3.OpGet(c.candidates(), clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))).Commit()
	if err != nil {
		return sight, err
	}
	for _, pair := range reply.Responses[0].GetResponseRange().GetKvs() {
		sight.Candidates = append(sight.Candidates, Candidate{strings.TrimPrefix(string(pair.Key), c.candidates()), string(pair.Value)})
	}

	records, err := client.Get(ctx, c.data(), clientv3.WithPrefix())
	if err != nil || len(records.Kvs) == 0 {
		return sight, err
	}
	var changes []store.Change
	for _, pair := range records.Kvs {
		changes = append(changes, store.Change{Key: strings.TrimPrefix(string(pair.Key), c.data()), Value: pair.Value})
	}
	sight.Copy = &store.Memory{}
	return sight, sight.Copy.Commit(changes...)
}
