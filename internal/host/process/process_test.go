//go:build linux

package process

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"drover/internal/testenv"
)

const roleVariable = "PROCESS_TEST_ROLE"

var sleeper = Spec{Path: "sleep", Args: []string{"300"}}

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "starter":
		fmt.Println("starting")
		if _, err := Start(os.Args[1], "", countedSleeper(os.Args[1])); err != nil {
			panic(err)
		}
		time.Sleep(time.Minute)
	case "greeter":
		fmt.Print(os.Args[0], " ", os.Getuid())
	default:
		os.Exit(testenv.Isolate(m))
	}
}

// countedSleeper adds its pid to a list beside the pid file.
func countedSleeper(pidFile string) Spec {
	return Spec{Path: "/bin/sh", Args: []string{"-c", `echo $$ >>"$0.runs"; exec sleep 300`, pidFile}}
}

func start(t *testing.T, spec Spec) (p *Process, pidFile string) {
	t.Helper()
	pidFile = filepath.Join(t.TempDir(), "pid")
	p, err := Start(pidFile, pidFile+".log", spec)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Kill(context.Background())) })
	return p, pidFile
}

func rewrite(t *testing.T, pidFile string, r record) {
	t.Helper()
	file, err := lockPidFile(pidFile, os.O_CREATE)
	require.NoError(t, err)
	defer file.unlock()
	require.NoError(t, file.write(r))
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 5*time.Millisecond)
}

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	p, pidFile := start(t, sleeper)
	found, err := Find(pidFile)
	require.NoError(t, err)
	assert.Equal(t, p, found)

	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, found.Wait(brief), context.DeadlineExceeded)
	require.True(t, p.Alive())

	require.NoError(t, found.Stop(t.Context(), time.Hour))
	assert.False(t, p.Alive())
	_, err = Find(pidFile)
	require.ErrorIs(t, err, ErrNotRunning)
	eventually(t, func() bool { _, err := readStat(p.pid); return err != nil }) // reaped
}

func TestStopKillsWhatIgnoresIt(t *testing.T) {
	t.Parallel()
	p, pidFile := start(t, Spec{Path: "/bin/sh", Args: []string{"-c", `trap "" TERM; echo deaf; exec sleep 300`}})
	eventually(t, func() bool { log, _ := os.ReadFile(pidFile + ".log"); return string(log) == "deaf\n" })
	require.NoError(t, p.Stop(t.Context(), 10*time.Millisecond))
	assert.False(t, p.Alive())
}

func TestConcurrentStartsMakeOneProcess(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "pid")
	var started atomic.Int32
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if p, err := Start(pidFile, "", sleeper); err == nil {
				started.Add(1)
				t.Cleanup(func() { assert.NoError(t, p.Kill(context.Background())) })
			} else {
				assert.ErrorIs(t, err, ErrRunning)
			}
		})
	}
	group.Wait()
	assert.EqualValues(t, 1, started.Load())
}

func TestStarterKilledAtAnyInstant(t *testing.T) {
	t.Parallel()
	for step := range 30 {
		pidFile := filepath.Join(t.TempDir(), "pid")
		starter := exec.Command(Self, pidFile)
		starter.Env = append(os.Environ(), roleVariable+"=starter")
		out, err := starter.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, starter.Start())
		_, err = out.Read(make([]byte, 1))
		require.NoError(t, err)
		time.Sleep(time.Duration(step*step) * 10 * time.Microsecond)
		require.NoError(t, starter.Process.Kill())
		require.Error(t, starter.Wait())

		p, err := Start(pidFile, "", countedSleeper(pidFile))
		if err != nil {
			require.ErrorIs(t, err, ErrRunning)
		}
		var runs []byte
		eventually(t, func() bool {
			runs, _ = os.ReadFile(pidFile + ".runs")
			return bytes.Contains(runs, fmt.Appendln(nil, p.pid))
		})
		require.NoError(t, p.Kill(t.Context()))
		require.Equal(t, fmt.Sprintln(p.pid), string(runs))
	}
}

func TestFindsProcessWhosePidWasNeverRecorded(t *testing.T) {
	t.Parallel()
	p, pidFile := start(t, sleeper)
	var environment []byte
	eventually(t, func() bool {
		environment, _ = os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.pid))
		return len(environment) > 0
	})
	rewrite(t, pidFile, record{Token: strings.Trim(strings.TrimPrefix(string(environment), tokenVariable), "\x00")})
	found, err := Find(pidFile)
	require.NoError(t, err)
	assert.Equal(t, p, found)

	rewrite(t, pidFile, record{Token: "NEVERSTARTED"})
	_, err = Find(pidFile)
	assert.ErrorIs(t, err, ErrNotRunning)
}

func TestStrangersAreLeftAlone(t *testing.T) {
	t.Parallel()
	stranger, pidFile := start(t, sleeper)
	text, err := os.ReadFile(pidFile)
	require.NoError(t, err)
	boot, err := bootID()
	require.NoError(t, err)

	require.NoError(t, os.WriteFile(pidFile, bytes.Replace(text, []byte(boot), []byte("earlier"), 1), 0o600))
	_, err = Find(pidFile)
	require.ErrorIs(t, err, ErrNotRunning, "same pid and start time after a reboot")

	require.NoError(t, os.WriteFile(pidFile, []byte(`{"version":2}`), 0o600))
	_, err = Start(pidFile, "", sleeper)
	require.ErrorContains(t, err, "has format 2")

	earlier := &Process{pid: stranger.pid, started: stranger.started - 1}
	rewrite(t, pidFile, record{Pid: earlier.pid, Started: earlier.started})
	_, err = Find(pidFile)
	require.ErrorIs(t, err, ErrNotRunning, "reused pid")
	require.NoError(t, earlier.Kill(t.Context()))
	assert.True(t, stranger.Alive())
}

func TestZombieHasEnded(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("true")
	require.NoError(t, cmd.Start())
	p, err := identify(cmd.Process.Pid)
	require.NoError(t, err)
	require.NoError(t, p.Wait(t.Context()))
	assert.DirExists(t, "/proc/"+strconv.Itoa(p.pid))
	assert.False(t, p.Alive())
	require.NoError(t, cmd.Wait())
}

func TestFailedStartCanBeRepeated(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "pid")
	for range 2 {
		_, err := Start(pidFile, "", Spec{Path: "/no/such/program"})
		require.ErrorIs(t, err, os.ErrNotExist)
	}
}

func TestConfinement(t *testing.T) {
	t.Parallel()
	ns := testenv.Namespace(t, t.TempDir(), "ns")
	stat, err := ns.Stat()
	require.NoError(t, err)
	device := filepath.Join(t.TempDir(), "private")
	require.NoError(t, unix.Mknod(device, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 5)))) // like /dev/zero
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer read.Close()
	t.Cleanup(func() { write.Close() })

	uid := UID("a")
	require.NotEqual(t, uid, UID("b"))
	start(t, Spec{
		Path: "/bin/sh", Namespace: ns, UID: uid, Env: []string{"GIVEN=1"}, Files: []*os.File{write},
		Devices: []string{device},
		Args:    []string{"-c", `exec >&3; cat /proc/$$/status; readlink /proc/$$/ns/net; echo /dev/*; echo "env $GIVEN$HOME."; head -c 7 /dev/private | wc -c`},
	})
	require.NoError(t, write.Close())
	output, err := io.ReadAll(read)
	require.NoError(t, err)
	for _, want := range []string{
		fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d\nGid:\t%[1]d\t", uid), "Groups:\t \n", "NoNewPrivs:\t1",
		"CapEff:\t0000000000000000", "CapBnd:\t0000000000000000",
		fmt.Sprintf("net:[%d]\n/dev/null /dev/private\nenv 1.\n7\n", stat.Sys().(*syscall.Stat_t).Ino),
	} {
		assert.Contains(t, string(output), want)
	}
	assert.NoFileExists(t, "/dev/private")
}

func TestRunsSelfFromPrivateDirectory(t *testing.T) {
	t.Parallel()
	testenv.Root(t) // go test keeps its binaries in a 0700 directory
	var output bytes.Buffer
	spec := Spec{Path: Self, Name: "helper", UID: UID("a"), Env: []string{roleVariable + "=greeter", "GORACE=atexit_sleep_ms=0"}}
	require.NoError(t, Run(t.Context(), spec, &output, &output))
	assert.Equal(t, fmt.Sprint("helper ", spec.UID), output.String())
}
