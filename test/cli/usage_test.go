package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"
)

func TestMisuseIsExplained(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	for line, want := range map[string]string{
		"machine histroy":                     "did you mean history",
		"machine list --state idel":           `did you mean "IDLE"`,
		"machine list -o xml":                 "table or json",
		"vm exec web curl -o json":            "write: drover vm exec NAME -- PROGRAM",
		"vm get":                              "write: drover vm get NAME",
		"vm create a --memory 1G":             `--memory takes a number, not "1G"`,
		"vm exec a --timeout 0 -- true":       "must be positive",
		"machine list --addr http://[::1]:1":  "not a URL",
		"completion bahs":                     "unknown command",
		"help nothing":                        "unknown command",
		"demo --guests qemu":                  "goes with --sim",
		"vpc create vp":                       `"cidr" not set`,
		"vm list --agent http://me:pw@[::1]/": "no user or query",
		"console --listen :0":                 "must be loopback",
	} {
		require.Contains(t, sh.run(2, line).stderr, want)
	}
	require.Contains(t, sh.with("DROVER_OUTPUT=xml").run(2, "machine list").stderr, "$DROVER_OUTPUT")
	require.Contains(t, sh.with("DROVER_AGENT_TOKEN=secret").run(2, "vm list --agent http://0.0.0.0:1").stderr, "in the clear")
	require.Regexp(t, `^drover \S+ go`, sh.run(0, "version").stdout)
}

var listedCommand = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)

func TestEachCommandHasExamplesWhoseFlagsExist(t *testing.T) {
	t.Parallel()
	sh, seen := shell{t: t}, 0
	for waiting := []string{""}; len(waiting) > 0; waiting, seen = waiting[1:], seen+1 {
		help := sh.run(0, waiting[0]+" --help").stdout
		for _, match := range listedCommand.FindAllStringSubmatch(help, -1) {
			if match[1] != "help" && match[1] != "completion" {
				waiting = append(waiting, waiting[0]+" "+match[1])
			}
		}
		_, examples, found := strings.Cut(help, "Examples:\n")
		require.True(t, found, "drover%s has no example", waiting[0])
		examples, _, _ = strings.Cut(examples, "\n\n")
		script, err := syntax.NewParser().Parse(strings.NewReader(examples), "")
		require.NoError(t, err, examples)
		syntax.Walk(script, func(node syntax.Node) bool {
			if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == "drover" {
				var args []string
				for _, word := range call.Args[1:] {
					if word.Lit() == "--" {
						break
					}
					args = append(args, word.Lit())
				}
				// With --help, the flags are parsed and nothing is done.
				sh.run(0, "", append(args, "--help")...)
			}
			return true
		})
	}
	require.Greater(t, seen, 60)
}
