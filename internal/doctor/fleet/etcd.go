package fleet

import (
	"context"
	"fmt"
	"time"

	"drover/internal/doctor"
	"drover/internal/store"
	"drover/internal/store/etcd"
)

// readTimeout is for a whole state.
const readTimeout = time.Minute

var memberRemedies = []doctor.Remedy{
	{Phrase: "x509:", Fix: "# name the CA of etcd's certificate in --etcd-ca-file, and use a name in --state that is on the certificate"},
	{Phrase: "remote error: tls", Fix: "# give an --etcd-cert-file and --etcd-key-file that etcd's --trusted-ca-file signed"},
	{Phrase: "handshake", Fix: "# if etcd serves plaintext, leave out --etcd-ca-file and --etcd-cert-file"},
	{Phrase: "connection refused", Fix: "systemctl status etcd  # on that member"},
}

// SharedState is the state of providers that take turns, in etcd.
type SharedState struct {
	Rehearsal
	Cluster *etcd.Cluster
	// Sealer is nil if the key cannot be read.
	Sealer *store.Sealer
}

// Diagnose checks that a provider could stand for election, and start on the state.
func (s SharedState) Diagnose(ctx context.Context, report *doctor.Report) {
	var answering []string
	for _, member := range s.Cluster.Members() {
		if err := s.Cluster.Greet(ctx, member); err != nil {
			report.Fail("etcd", "member "+member+": "+err.Error(), doctor.FixFor(err.Error(), memberRemedies,
				"# if etcd has TLS, give --etcd-ca-file, and if it asks for a certificate --etcd-cert-file and --etcd-key-file"))
		} else {
			report.OK("etcd", "member "+member+" answers")
			answering = append(answering, member)
		}
	}
	if answering == nil {
		return
	}
	reading, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	prefix := s.Cluster.Prefix()
	sight, err := s.Cluster.Inspect(reading, answering)
	if err != nil {
		report.Fail("etcd", prefix+" cannot be used: "+err.Error(), accessFix(err, prefix))
		return
	}
	report.OK("etcd", "it has a quorum, and would let this provider read and write "+prefix)
	s.diagnoseElection(report, sight.Candidates)

	if sight.Copy == nil {
		report.OK("state", prefix+" is empty, and will be filled")
	} else if format, err := s.start(ctx, sight.Copy, s.Sealer); err != nil {
		report.Fail("state", prefix+": "+err.Error(), stateFix)
	} else {
		report.OK("state", prefix+" can be loaded; its format is "+format)
	}
}

// diagnoseElection relies on each provider's note being the fingerprint of its key.
func (s SharedState) diagnoseElection(report *doctor.Report, candidates []etcd.Candidate) {
	if len(candidates) == 0 {
		report.OK("leader", "no provider leads or stands by")
		return
	}
	leader, key := candidates[0].Name, candidates[0].Note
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
