package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"drover/internal/doctor"
	"drover/internal/store"
	"drover/internal/store/etcd"
)

// readTimeout is for a whole state.
const readTimeout = time.Minute

// Where package etcd keeps candidates and records, below the prefix.
const candidatesKey, dataKey = ":leader/", ":data/"

var memberRemedies = []doctor.Remedy{
	{Phrase: "x509:", Fix: "# name the CA of etcd's certificate in --etcd-ca-file, and use a name in --state that is on the certificate"},
	{Phrase: "remote error: tls", Fix: "# give an --etcd-cert-file and --etcd-key-file that etcd's --trusted-ca-file signed"},
	{Phrase: "handshake", Fix: "# if etcd serves plaintext, leave out --etcd-ca-file and --etcd-cert-file"},
	{Phrase: "connection refused", Fix: "systemctl status etcd  # on that member"},
}

// SharedState is the state of providers that take turns, in etcd.
type SharedState struct {
	Rehearsal
	// Etcd is one that etcd.New accepts.
	Etcd etcd.Config
	// Sealer is nil if the key cannot be read.
	Sealer *store.Sealer
}

// Diagnose checks that a provider could stand for election, and start on the state. It stands for nothing, and changes no key.
func (s SharedState) Diagnose(ctx context.Context, report *doctor.Report) {
	members, prefix, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(s.Etcd.URL), etcd.Scheme), "/")
	prefix = "/" + strings.Trim(prefix, "/") + "/"
	config := clientv3.Config{Context: ctx, TLS: s.Etcd.TLS, Username: s.Etcd.User, Password: s.Etcd.Password, DialTimeout: askTimeout, Logger: zap.NewNop()}
	for member := range strings.SplitSeq(members, ",") {
		member = strings.TrimSpace(member)
		if err := greet(ctx, member, s.Etcd.TLS); err != nil {
			report.Fail("etcd", "member "+member+": "+err.Error(), doctor.FixFor(err.Error(), memberRemedies,
				"# if etcd has TLS, give --etcd-ca-file, and if it asks for a certificate --etcd-cert-file and --etcd-key-file"))
		} else {
			report.OK("etcd", "member "+member+" answers")
			config.Endpoints = append(config.Endpoints, member)
		}
	}
	if config.Endpoints == nil {
		return
	}
	if err := s.read(ctx, report, config, prefix); err != nil {
		report.Fail("etcd", prefix+" cannot be used: "+err.Error(), accessFix(err, prefix))
	}
}

// greet goes past etcd's client, which would report any fault of the connection as a timeout.
func greet(ctx context.Context, member string, secure *tls.Config) error {
	security := insecure.NewCredentials()
	if secure != nil {
		security = credentials.NewTLS(secure)
	}
	conn, err := grpc.NewClient(member, grpc.WithTransportCredentials(security))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	_, err = etcdserverpb.NewMaintenanceClient(conn).Status(ctx, &etcdserverpb.StatusRequest{})
	// A refusal for want of credentials is an answer too.
	if reply := status.Convert(err); err != nil && (reply.Code() == codes.Unavailable || !etcd.IsRefusal(rpctypes.Error(err))) {
		return errors.New(reply.Message())
	}
	return nil
}

func (s SharedState) read(ctx context.Context, report *doctor.Report, config clientv3.Config, prefix string) error {
	client, err := clientv3.New(config)
	if err != nil {
		return err
	}
	defer client.Close()
	asking, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), askTimeout)
	defer cancel()
	// etcd checks the permissions of both branches, so the one that is never taken proves the right to write.
	reply, err := client.Txn(asking).If(clientv3.Compare(clientv3.Version(prefix), "<", 0)).Then(clientv3.OpPut(prefix, "")).
		Else(clientv3.OpGet(prefix+candidatesKey, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))).Commit()
	if err != nil {
		return err
	}
	report.OK("etcd", "it has a quorum, and would let this provider read and write "+prefix)
	s.diagnoseElection(report, prefix, reply.Responses[0].GetResponseRange().GetKvs())

	reading, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	records, err := client.Get(reading, prefix+dataKey, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	duplicate := &store.Memory{}
	for _, record := range records.Kvs {
		_ = duplicate.Commit(store.Change{Key: strings.TrimPrefix(string(record.Key), prefix+dataKey), Value: record.Value}) // never fails
	}
	if format, err := s.start(ctx, duplicate, s.Sealer); err != nil {
		report.Fail("state", prefix+": "+err.Error(), stateFix)
	} else if len(records.Kvs) == 0 {
		report.OK("state", prefix+" is empty, and will be filled")
	} else {
		report.OK("state", prefix+" can be loaded; its format is "+format)
	}
	return nil
}

// diagnoseElection takes the candidates oldest first. Each one's value is the fingerprint of its key.
func (s SharedState) diagnoseElection(report *doctor.Report, prefix string, candidates []*mvccpb.KeyValue) {
	if len(candidates) == 0 {
		report.OK("leader", "no provider leads or stands by")
		return
	}
	leader, key := strings.TrimPrefix(string(candidates[0].Key), prefix+candidatesKey), string(candidates[0].Value)
	switch {
	case key == "":
		report.Warn("leader", "drover state is restoring or copying, and providers must wait for it", "# start providers when it has ended")
	case s.Sealer != nil && key != s.Sealer.Fingerprint():
		report.Fail("leader", "candidate "+leader+" leads with another key than --state-key-file, so this provider would refuse to stand by", "# give every provider the same key")
	default:
		report.OK("leader", fmt.Sprintf("candidate %s leads; standbys: %d", leader, len(candidates)-1))
	}
}

func accessFix(err error, prefix string) string {
	return doctor.FixFor(err.Error(), []doctor.Remedy{
		{Phrase: "authentication failed", Fix: "etcdctl user passwd USER  # or correct --etcd-user and --etcd-password-file"},
		{Phrase: "user name is empty", Fix: "# give --etcd-user and --etcd-password-file"},
		{Phrase: "permission denied", Fix: doctor.Command("etcdctl", "role", "grant-permission", "ROLE", "--prefix", "readwrite", prefix)},
		{Phrase: "space exceeded", Fix: "etcdctl compaction REVISION && etcdctl defrag && etcdctl alarm disarm  # and turn on automatic compaction"},
	}, "etcdctl endpoint status --cluster  # it needs a quorum: bring members back")
}
