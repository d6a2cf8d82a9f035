//go:build linux

package shipping

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```|^ {4}.*?$")
	codeSpan  = regexp.MustCompile("`[^`]+`")

	// othersFlags matches a command of another program, or a flag of one that the manual names alone.
	othersFlags = regexp.MustCompile(`(^|\{ )(api|apt|buildah|cloud-init|curl|docker|git|go|helm|jq|kubeadm|kubectl|pvesm|pveum|qm|scripts/\S+|systemctl) |^--(kill-whom|node-ip|vrfwnetns)\b`)
)

// manual returns the text of each page, by its path in the checkout.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, path := range strings.Fields(run(t, checkout, "sh", "-c", "ls *.md docs/*.md")) {
		pages[path] = read(t, checkout, path)
	}
	return pages
}

func TestManualsLinksResolve(t *testing.T) {
	t.Parallel()
	pages := manual(t)
	unlinked := maps.Clone(pages)
	delete(unlinked, "README.md")
	for page, text := range pages {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
		for _, link := range submatches(`\]\(([^):]+)\)`, prose) {
			path, anchor, hasAnchor := strings.Cut(link, "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			_, err := os.Stat(filepath.Join(checkout, target))
			if assert.NoError(t, err, "%s links to %s", page, link) && hasAnchor {
				assert.Contains(t, anchors(pages[target]), anchor, "%s links to %s", page, link)
			}
			if page == "README.md" {
				delete(unlinked, target)
			}
		}
	}
	assert.Empty(t, slices.Collect(maps.Keys(unlinked)), "the README must lead to every page")
}

// anchors are what GitHub makes of a page's headings.
func anchors(text string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range submatches(`(?m)^#+ (.*)$`, codeBlock.ReplaceAllString(text, "")) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return all
}

// A flag in a command line of ours must belong to that command. One that stands alone may belong to any.
func TestManualsFlagsExist(t *testing.T) {
	t.Parallel()
	flags := flagsByCommand(t, "drover")
	maps.Copy(flags, flagsByCommand(t, "drover-agent"))
	ofAnyCommand := slices.Concat(slices.Collect(maps.Values(flags))...)

	for page, text := range manual(t) {
		for _, line := range commandLines(text) {
			if othersFlags.MatchString(line) {
				continue
			}
			known, words := ofAnyCommand, strings.Fields(line)
			for i := range words {
				if own, ok := flags[strings.Join(words[:i+1], " ")]; ok {
					known = own
				}
			}
			for _, flag := range submatches(`(?:^|[\s(\[])(--[a-z][a-z0-9-]*)\b`, line) {
				assert.True(t, slices.Contains(known, flag), "%s: no help has %s in %q; if it is another program's, add to othersFlags", page, flag, line)
			}
		}
	}
}

// flagsByCommand reads the help of a command, such as "drover vm", and of all below it.
func flagsByCommand(t *testing.T, command string) map[string][]string {
	words := strings.Fields(command)
	// The race detector would wait for a second at each exit.
	program := []string{"env", "GORACE=atexit_sleep_ms=0", testenv.Binary(t, words[0])}
	help := run(t, "", slices.Concat(program, words[1:], []string{"--help"})...)
	flags := map[string][]string{command: submatches(`(?m)^  (?:-\w,|   ) (--[\w-]+)`, help)}
	require.Contains(t, flags[command], "--help", help)
	if strings.Contains(help, command+" [command]") {
		for _, name := range submatches(`(?m)^  ([a-z][a-z-]*) +[A-Z]`, help) {
			maps.Copy(flags, flagsByCommand(t, command+" "+name))
		}
	}
	return flags
}

// commandLines cuts a page's code into single commands, without sudo and without what follows " -- ".
func commandLines(text string) (lines []string) {
	code := strings.Join(codeBlock.FindAllString(text, -1), "\n")
	for _, span := range codeSpan.FindAllString(codeBlock.ReplaceAllString(text, ""), -1) {
		code += "\n" + strings.ReplaceAll(strings.Trim(span, "`"), "\n", " ")
	}
	for _, line := range regexp.MustCompile(`\n|&&|; | \| |\$\(|# `).Split(strings.ReplaceAll(code, "\\\n", ""), -1) {
		line, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "sudo "), " -- ")
		lines = append(lines, strings.TrimPrefix(line, "go run ./cmd/"))
	}
	return lines
}

func TestManualsMetricsAreExported(t *testing.T) {
	t.Parallel()
	const providersPrefix, name = "bigfleet_proxmox_", `\b((?:bigfleet_proxmox|drover_agent|syonad)_[a-z]\w*)`
	var named []string
	for _, text := range manual(t) {
		named = append(named, submatches(name, text)...)
		for _, short := range submatches("`([a-z_]+_total)\\b", text) {
			if !regexp.MustCompile(name).MatchString(short) {
				named = append(named, providersPrefix+short)
			}
		}
	}
	for _, section := range submatches(`(?s)## Provider metrics(.*?)\n## `, read(t, checkout, "docs/observability.md")) {
		for _, short := range submatches("(?m)^\\| `(\\w+)`", section) {
			named = append(named, providersPrefix+short)
		}
	}
	provider, agent := metricsPages(t)
	assert.Subset(t, submatches("# TYPE "+name, provider+agent), named)
	assert.Subset(t, named, submatches("# TYPE "+name, provider), "the provider's are all listed")
}
