package scripted

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"drover/internal/pve/sim/guest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func started(t *testing.T) *Guest {
	g := New()
	require.NoError(t, g.Start(guest.Spec{Hostname: "vm-1", VCPU: 2}))
	t.Cleanup(g.Destroy)
	return g
}

func await(t *testing.T, g *Guest, pid int) guest.Status {
	for {
		status, err := g.ExecStatus(t.Context(), pid)
		require.NoError(t, err)
		if status.Exited {
			return status
		}
		time.Sleep(time.Millisecond)
	}
}

func start(t *testing.T, g *Guest, script string) int {
	pid, err := g.Exec(t.Context(), []string{"/bin/sh", "-c", script}, []byte("input\n"))
	require.NoError(t, err)
	return pid
}

func sh(t *testing.T, g *Guest, script string) guest.Status { return await(t, g, start(t, g, script)) }

func TestScripts(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		script, stdout string
		code           int
	}{
		{"# comment", "", 0},
		{"echo boom >&2; exit 7", "", 7},
		{"curl example.org", "", 127},
		{"/etc/hostname", "", 126},
		{"echo before\nif then\necho after", "before\n", 2},
		{"echo before\nexit 0\n\xff\x00)(", "before\n", 0},
		{"cat; hostname; id -u; nproc; uname -sn", "input\nvm-1\n0\n2\nLinux vm-1\n", 0},
		{"cd /tmp; (umask 077; : >a); : >b; sh -c 'umask 027; mkdir c'; chmod u+x,o-r b; stat -c %a a b c", "600\n740\n750\n", 0},
		{"cd /tmp; echo x >a; echo y >>a; cp a b; mv b c; rm a; ls; wc -l <c; ls -l c | cut -c1-10", "c\n2\n-rw-r--r--\n", 0},
		{"mkdir -p /a/b; touch /a/b/f /a/g; cp -r /a /z; find /z -type f; echo /a/*; rmdir /a", "/z/b/f\n/z/g\n/a/b /a/g\n", 1},
		{"seq 5 | tail -n +2 | head -3 | grep -v '3\\|4' | tr 0-9 a-j | tee /f; grep -rl c /f", "c\n/f\n", 0},
		{"printf abc | base64 | base64 -d | sha256sum | cut -c1-8", "ba7816bf\n", 0},
		{"head -c 100 /dev/urandom | wc -c", "100\n", 0},
		{"printf '#!/usr/bin/env bash\necho $0 $1 $V' >/x; chmod +x /x; V=v /x arg", "/x arg v\n", 0},
		{"echo 'v=1' >/lib; . /lib; echo $v; trap 'echo bye' EXIT TERM; sh -ec 'false; echo no'", "1\nbye\n", 1},
		{"export A=1; B=2; env -i C=3 env; env | grep '^[AB]='", "C=3\nA=1\n", 0},
		{"cd /var/lib; pwd; basename /a/b.c .c; dirname /a/b; sudo whoami; /bin/echo hi", "/var/lib\nb\n/a\nroot\nhi\n", 0},
		{"printf 'b\na\nb\n' | sort -u | tee /f; cmp /f /f && cmp -s /f /etc/hostname", "a\nb\n", 1},
		{"kubeadm reset; systemctl is-active kubelet; kubeadm join; systemctl is-active kubelet", "inactive\nactive\n", 0},
		{`cp -r /etc "$unset"`, "", 1},
		{"timeout 0.01 sleep 600", "", 124},
		{"sh -c 'kill -9 $$'", "", 137},
		{"kubectl get nodes", "", 1},
		{"kubectl --kubeconfig /etc/kubernetes/kubelet.conf drain vm-1 --ignore-daemonsets", "node/vm-1 cordoned\nevicting pod default/workload\n", 1},
		{"f() { f; }; f", "", 1},
		{"echo 'sh /x' >/x; sh /x", "", 1},
		{"cat /dev/zero >/big; cat /big >>/big", "", 1},
	} {
		status := sh(t, started(t), test.script)
		assert.Equal(t, test.stdout, string(status.Stdout), "%s\n%s", test.script, status.Stderr)
		assert.Equal(t, test.code, status.ExitCode, "%s\n%s", test.script, status.Stderr)
	}
}

func TestHostIsOutOfReach(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tool"), []byte("echo host"), 0o755))
	for _, script := range []string{
		"cat $d/tool", "cat <$d/tool", "$d/tool", ". $d/tool", "test -x $d/tool", "cd $d", "ls $d/*", "echo >$d/new",
		"PATH=$d command -v tool", "PATH=$d builtin type tool", "PATH=$d command command -v tool", "exec $d/tool",
		"TMPDIR=$d sh -c 'cat <(echo)'", "TMPDIR=$d sh -c 'echo >$TMPDIR/sh-interp-1'",
	} {
		status := sh(t, started(t), fmt.Sprintf("d=%s; %s", dir, script))
		assert.Empty(t, status.Stdout, script)
		assert.NotEmpty(t, len(status.Stderr)+status.ExitCode, script)
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestPowerCycle(t *testing.T) {
	t.Parallel()
	g := started(t)
	const look = "cat /proc/sys/kernel/random/boot_id"
	before := sh(t, g, "echo lost >/run/a; echo kept >/tmp/a; "+look).Stdout
	pid := start(t, g, "sleep 600; echo late >/tmp/a")
	g.Stop()
	assert.ErrorIs(t, g.Ping(t.Context()), guest.ErrNoAgent)
	require.NoError(t, g.Start(guest.Spec{}))

	_, err := g.ExecStatus(t.Context(), pid)
	assert.ErrorContains(t, err, "does not exist")
	assert.NotEqual(t, before, sh(t, g, look).Stdout)
	assert.Equal(t, "kept\n", string(sh(t, g, "cat /run/a /tmp/a").Stdout))
	g.Destroy()
	assert.Error(t, g.Start(guest.Spec{}))
}

func TestAgent(t *testing.T) {
	t.Parallel()
	g := started(t)
	_, err := g.Exec(t.Context(), []string{"echo hello"}, nil)
	assert.ErrorContains(t, err, "No such file or directory")
	_, err = g.ReadFile(t.Context(), "/none")
	assert.ErrorAs(t, err, new(guest.Refusal))
	require.NoError(t, g.WriteFile(t.Context(), "/f", []byte("x")))
	assert.Equal(t, "666 1\n", string(sh(t, g, "stat -c '%a %s' /f").Stdout))

	pid := start(t, g, "kill -TERM $$")
	assert.Equal(t, guest.Status{Exited: true, Signal: 15}, await(t, g, pid))
	_, err = g.ExecStatus(t.Context(), pid)
	assert.ErrorContains(t, err, "does not exist")

	pid = start(t, g, "sh -c ': >/up; sleep 600' & until [ -e /up ]; do sleep 0.001; done; : >/down")
	sh(t, g, "until [ -e /down ]; do sleep 0.001; done; sleep 0.05")
	status, err := g.ExecStatus(t.Context(), pid)
	require.NoError(t, err)
	assert.False(t, status.Exited, "a child still holds the output")
}

func BenchmarkNewGuest(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		g := New()
		require.NoError(b, g.Start(guest.Spec{}))
	}
}
