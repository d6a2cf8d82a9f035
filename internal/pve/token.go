package pve

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"drover/internal/userfile"
)

var (
	tokenIDForm = regexp.MustCompile(`^[^\s=!]+@[^\s=!@]+![^\s=!]+$`)
	secretForm  = regexp.MustCompile(`^[!-~]{1,512}$`)
)

// token is an API token. No error here quotes a value, because a secret can land in the wrong flag.
type token struct {
	id, file string
	last     atomic.Pointer[string]
}

func newToken(id, secret, file string) (*token, error) {
	t := &token{id: strings.TrimSpace(id), file: file}
	var err error
	switch {
	case t.id == "":
		err = errors.New("--proxmox-token-id is required, as in drover@pve!provider")
	case !tokenIDForm.MatchString(t.id):
		err = errors.New("--proxmox-token-id must have the form user@realm!name, without the secret")
	case file != "":
		err = t.load()
	case secret == "":
		err = errors.New("a token secret is required: set --proxmox-token-file or --proxmox-token-secret")
	default:
		err = t.store("--proxmox-token-secret", secret)
	}
	return t, err
}

// secret reads the file each time, which costs little beside an HTTPS call.
func (t *token) secret() string {
	if t.file != "" {
		// A file that is being replaced can be missing or empty for a moment. The last secret serves until then.
		_ = t.load()
	}
	return *t.last.Load()
}

func (t *token) load() error {
	text, err := userfile.ReadText(t.file)
	if err != nil {
		return fmt.Errorf("read --proxmox-token-file: %w", err)
	}
	return t.store("--proxmox-token-file "+t.file, text)
}

func (t *token) store(source, text string) error {
	secret := strings.TrimPrefix(strings.TrimSpace(text), "PVEAPIToken=")
	secret = strings.TrimPrefix(secret, t.id+"=")
	if !secretForm.MatchString(secret) {
		return fmt.Errorf("%s must hold the token's secret alone, on one line", source)
	}
	t.last.Store(&secret)
	return nil
}
