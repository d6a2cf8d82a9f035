//go:build linux

package shipping

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/rig"
)

func TestUnpackedPackagesRunTheDemo(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "dpkg-deb")
	root := t.TempDir()
	for _, name := range []string{"drover", "drover-agent"} {
		run(t, root, "env", "DPKG_DEB_COMPRESSOR_LEVEL=0", checkout+"/scripts/deb", testenv.Binary(t, name), runtime.GOARCH, "1.0", ".")
		run(t, root, "dpkg-deb", "--extract", name+"_1.0_"+runtime.GOARCH+".deb", ".")
		assert.Contains(t, read(t, root, "usr/share/bash-completion/completions", name), "__start_"+name)
		assert.Regexp(t, `(?s)=== github.com/spf13/cobra@\S+\s+Apache License`, read(t, root, "usr/share/doc", name, "THIRD-PARTY.txt"))
	}
	assert.FileExists(t, filepath.Join(root, "usr/share/drover/monitoring/alerts.yaml"))
	environment := []string{"PATH=/usr/bin:/bin"}
	drover := func(args ...string) (int, string) {
		cmd := exec.Command(filepath.Join(root, "usr/bin/drover"), args...)
		cmd.Dir, cmd.Env = root, environment
		p := rig.Start(t, cmd)
		return p.Wait(), p.Log()
	}

	code, output := drover("demo", "--sim")
	assert.Zero(t, code)
	assert.Contains(t, output, "The machine went through its whole life")

	code, output = drover("demo", "--sim", "--guests", "qemu")
	assert.NotZero(t, code)
	assert.Contains(t, output, "make guests")

	code, output = drover("demo")
	assert.NotZero(t, code)
	assert.Regexp(t, "make guests|needs root", output)

	// The provider reports each variable that it reads, and then refuses the backend.
	variables := submatches(`(?m)^#?(DROVER_\w+)=`, read(t, root, "etc/drover/provider.env"))
	require.NotEmpty(t, variables)
	for _, variable := range variables {
		environment = append(environment, variable+"=true")
	}
	_, output = drover("provider", "--proxmox-backend", "none")
	assert.ElementsMatch(t, variables, submatches(`is set by \$(\w+)`, output))
}

// What is not committed is not in the clone.
func TestCloneRunsTheDemo(t *testing.T) {
	testenv.Full(t)
	t.Parallel()
	testenv.Programs(t, "git", "make")
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		t.Skip("this is not a git checkout")
	}
	clone := t.TempDir()
	run(t, clone, "git", "clone", "--quiet", "file://"+checkout, ".")
	run(t, clone, "make", "build")
	assert.Contains(t, run(t, clone, "build/bin/drover", "demo", "--sim"), "The machine went through its whole life")
}

func TestVersionsSortAsReleasesDo(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "git", "dpkg")
	repository := t.TempDir()
	run(t, repository, "install", "-D", checkout+"/scripts/version", "scripts/version")
	const commit = "git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m change"
	previous := "0"
	for _, step := range []struct{ change, want string }{
		{"true", `^0\.0\.0$`},
		{"git init -q; " + commit, `^0\.0\.0\+1\.g\w+$`},
		{"git tag v1.2.0-rc1", `^1\.2\.0~rc1$`},
		{commit + "; git tag v1.2.0", `^1\.2\.0$`},
		{commit, `^1\.2\.0\+1\.g\w+$`},
	} {
		version := run(t, repository, "sh", "-ec", step.change+"; scripts/version")
		assert.Regexp(t, step.want, version)
		run(t, repository, "dpkg", "--compare-versions", previous, "lt", version)
		previous = version
	}
}

func TestWorkflowIsValid(t *testing.T) {
	testenv.Full(t)
	t.Parallel()
	testenv.Programs(t, "actionlint")
	run(t, checkout, "actionlint", ".github/workflows/ci.yml")
}
