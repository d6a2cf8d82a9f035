package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"drover/api/capacity"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

const callers = 64

// life is a machine's transitions, each with the state that ends it.
var life = []struct {
	step contract.Step
	end  capacity.MachineState
}{
	{contract.Create, contract.Idle}, {contract.Configure, contract.Configured},
	{contract.Drain, contract.Idle}, {contract.Delete, contract.Speculative},
}

// server is a CapacityProvider in another process.
type server struct {
	*rig.Process
	capacity.CapacityProviderClient
	b        *testing.B
	ids      []string
	revision []byte
}

func startCeiling(b *testing.B) *server {
	self, err := os.Executable()
	require.NoError(b, err)
	addr := freeAddr(b)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), ceilingVariable+"="+addr)
	return connect(b, rig.Start(b, cmd), addr, largeFleet)
}

// startFake starts the provider on its fake backend. Its log goes to a file, since reading it would slow the callers.
func startFake(b *testing.B, machines int) *server {
	dir, addr := b.TempDir(), freeAddr(b)
	cmd := exec.Command("sh", "-c", `exec "$@" >"$0" 2>&1`, filepath.Join(dir, "log"),
		testenv.Binary(b, "drover"), "provider", "--addr", addr, "--metrics-addr", "", "--use-fake-backend",
		"--seed-count", strconv.Itoa(machines), "--state", filepath.Join(dir, "state.db"))
	return connect(b, rig.Start(b, cmd), addr, machines)
}

func freeAddr(b *testing.B) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	defer listener.Close()
	return listener.Addr().String()
}

func connect(b *testing.B, process *rig.Process, addr string, machines int) *server {
	rig.Eventually(b, "a server at "+addr, func() (bool, string) {
		require.False(b, process.Exited(), "the server ended")
		probe, err := net.Dial("tcp", addr)
		return err == nil && probe.Close() == nil, fmt.Sprint(err)
	})
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(256<<20)))
	require.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	s := &server{Process: process, CapacityProviderClient: capacity.NewCapacityProviderClient(conn), b: b}
	list, err := s.List(b.Context(), &capacity.ListFilter{})
	require.NoError(b, err)
	for _, m := range list.GetMachines() {
		s.ids = append(s.ids, m.GetId())
	}
	require.Equal(b, machines, len(s.ids))
	s.revision = list.GetRevision()
	return s
}

func (s *server) rssMiB() float64 { return memoryMiB(s.b, s.Pid(), "status", "VmRSS") }

// undecoded keeps a reply as it came, so that the client's decoding stays out of the server's time.
type undecoded struct{ reply *[]byte }

func (undecoded) Name() string { return "proto" }

func (undecoded) Marshal(request any) ([]byte, error) { return proto.Marshal(request.(proto.Message)) }

func (u undecoded) Unmarshal(data []byte, _ any) error {
	*u.reply = data
	return nil
}

// timeList returns the median time of a List that must hold so many machines.
func (s *server) timeList(filter *capacity.ListFilter, calls, machines int) float64 {
	var took samples
	var reply []byte
	for range calls {
		took.time(func() {
			_, err := s.List(s.b.Context(), filter, grpc.ForceCodec(undecoded{&reply}))
			require.NoError(s.b, err)
		})
	}
	var list capacity.MachineList
	require.NoError(s.b, proto.Unmarshal(reply, &list))
	require.Equal(s.b, machines, len(list.GetMachines()))
	return took.median()
}

// load has the callers take machines through their lives, and calls watch again and again meanwhile.
// It returns the transitions that ended in each second.
func (s *server) load(length time.Duration, watch func()) float64 {
	group, failed := errgroup.WithContext(s.b.Context())
	var ended atomic.Int64
	var over atomic.Bool
	began := time.Now()
	for caller := range callers {
		group.Go(func() error {
			// A caller has every 64th machine to itself.
			own := (len(s.ids) - caller + callers - 1) / callers
			for n := 0; !over.Load(); n++ {
				id, next := s.ids[caller+n/len(life)%own*callers], life[n%len(life)]
				call := contract.Fenced(next.step, id, contract.Token{Shard: "bench", Epoch: 1, Sequence: int64(n + 1)})
				if err := s.transition(failed, call, next.end); err != nil {
					return fmt.Errorf("%s: %w", id, err)
				}
				ended.Add(1)
			}
			return nil
		})
	}
	for time.Since(began) < length && failed.Err() == nil {
		watch()
	}
	rate := float64(ended.Load()) / time.Since(began).Seconds()
	over.Store(true)
	require.NoError(s.b, group.Wait())
	return rate
}

func (s *server) transition(ctx context.Context, call contract.Call, end capacity.MachineState) error {
	if _, err := call.Send(s); err != nil {
		return err
	}
	deadline := time.Now().Add(rig.Patience)
	for pause := 250 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		m, err := s.Get(ctx, &capacity.MachineRef{Id: call.ID})
		if err != nil || m.GetState() == end {
			return err
		}
		if m.GetState() == contract.Failed || time.Now().After(deadline) {
			return fmt.Errorf("it is %s, not %s: %s", m.GetState(), end, m.GetLastError())
		}
		time.Sleep(pause)
	}
}
