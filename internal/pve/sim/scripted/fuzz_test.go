package scripted

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"
)

// FuzzUtility runs one utility, with arguments that are split at each space. None may end the simulator, or lose count of the disk.
func FuzzUtility(f *testing.F) {
	for _, seed := range []string{
		"cp -r /etc ", "mv /etc /tmp/..", "rm -rf /etc/../tmp", "mkdir -pm u=rwx,g-w /a/b", "mktemp -d /tmp/XXX", "chmod 4755 /tmp",
		"ls -ld /", "stat --format=%a /etc", "find / -maxdepth 1 -type d -name e*", "head -3 -", "tail -c +2", "grep -rEo ^I. /etc",
		"tr -cd [:alpha:]z-a", "cut -d= -f2- /etc/os-release", "base64 -w3", "tee -a /f", "seq -2 2", "kill -s HUP 1", "date -u +%F",
		"env -i A=1 env", "systemctl --now disable a/b", "kubectl --kubeconfig=/etc/kubernetes/kubelet.conf get node/vm-1 -o json",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "sh ") || strings.Contains(line, "sleep") {
			t.Skip("it need not end")
		}
		g := started(t)
		pid, err := g.Exec(t.Context(), strings.Split(line, " "), []byte("one\ntwo\n"))
		if err != nil || strings.Contains(line, "reboot") {
			return
		}
		await(t, g, pid)
		used := 0
		for _, info := range g.disk.tree("/") {
			used += len(info.data)
		}
		require.Equal(t, used, g.disk.used)
	})
}

// FuzzScript checks that whatever follows a good line, that line runs first.
func FuzzScript(f *testing.F) {
	for _, seed := range []string{"", "if then", "cat <<END\nnever ends", "echo 'open", "\xff\x00)(", "echo ${a!}\n${"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		program := parse("script", []byte("first\n"+rest))
		require.NotEmpty(t, program.Stmts)
		require.Equal(t, "first", program.Stmts[0].Cmd.(*syntax.CallExpr).Args[0].Lit())
	})
}
