// Package secrets plants marker secrets in both programs, and searches all that they show or write for them.
package secrets

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/store"
	"drover/internal/testenv"
	"drover/internal/wait"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

// search collects what was shown. When the test ends, no secret may be in any of it.
type search struct {
	t       *testing.T
	secrets []string
	mu      sync.Mutex
	shown   map[string]string // where each text was seen
}

// newSearch also watches the command lines of all processes, which are the tests' own since they are isolated.
func newSearch(t *testing.T) *search {
	testenv.Root(t)
	s := &search{t: t, shown: map[string]string{}}
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for wait.Sleep(t.Context(), 50*time.Millisecond) == nil {
			paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
			for _, path := range paths {
				argv, _ := os.ReadFile(path) // the process may have ended
				s.saw("a command line", string(argv))
			}
		}
	})
	t.Cleanup(func() {
		watcher.Wait()
		assert.Empty(t, s.leaks())
	})
	return s
}

// marker returns a new secret.
func (s *search) marker(name string) string { return s.plant(name + "7Marker4Kq9Zx2Wv8") }

func (s *search) plant(secret string) string {
	s.secrets = append(s.secrets, secret)
	return secret
}

func (s *search) saw(where string, things ...any) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := fmt.Sprint(things...)
	s.shown[text] = where
	return text
}

func (s *search) leaks() (found []string) {
	for _, secret := range s.secrets {
		for _, form := range formsOf(secret) {
			for text, where := range s.shown {
				if at := strings.Index(text, form); at >= 0 {
					found = append(found, fmt.Sprintf("%s in %s: %.200q", secret, where, text[max(0, at-100):]))
				}
			}
		}
	}
	return found
}

// formsOf is the secret, and its base64 at each of the three offsets that it may have in a longer text.
func formsOf(secret string) []string {
	forms := []string{secret}
	for skip := range 3 {
		rest := secret[skip:]
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	return forms
}

// readFiles reads all files below dir. Holders are in the paths of those that exist to hold secrets, which must be private:
// only the group of a helper, which has no account, may read them too.
func (s *search) readFiles(dir string, holders ...string) {
	require.NoError(s.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if os.IsNotExist(err) || err == nil && !entry.Type().IsRegular() {
			return nil
		}
		require.NoError(s.t, err)
		if slices.ContainsFunc(holders, func(holder string) bool { return strings.Contains(path[len(dir):], holder) }) {
			if info, err := entry.Info(); err == nil {
				const firstWithoutAccount = 1 << 16
				mode, group := info.Mode().Perm(), info.Sys().(*syscall.Stat_t).Gid
				assert.True(s.t, mode == 0o600 || mode == 0o640 && group >= firstWithoutAccount, "%s is not private", path)
			}
			return nil
		}
		content, _ := os.ReadFile(path) // it may have gone
		s.saw(path, string(content))
		return nil
	}))
}

func (s *search) readBackup(backup []byte) {
	plain, err := gzip.NewReader(bytes.NewReader(backup))
	require.NoError(s.t, err)
	lines, err := io.ReadAll(plain)
	require.NoError(s.t, err)
	s.saw("a backup", string(lines))
	records, err := store.ReadBackup(bytes.NewReader(backup))
	require.NoError(s.t, err)
	require.NoError(s.t, records.Scan("", func(key string, value []byte) error {
		s.saw("the backup of "+key, string(value))
		return nil
	}))
}

func TestTheSearchFindsSecretsInBase64(t *testing.T) {
	for _, prefix := range []string{"", "a", "ab"} {
		s := &search{t: t, shown: map[string]string{}}
		s.saw("here", base64.StdEncoding.EncodeToString([]byte(prefix+s.marker("blob")+"\n")))
		require.NotEmpty(t, s.leaks())
	}
}
