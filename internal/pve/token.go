package pve

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"drover/internal/userfile"
)

var (
	tokenIDForm = regexp.MustCompile(`^[^\s=!]+@[^\s=!@]+![^\s=!]+$`)
	secretForm  = regexp.MustCompile(`^[!-~]{1,512}$`)
)

// token is an API token. No error here quotes a value, because a secret can land in the wrong flag.
type token struct {
	id string
	// secret reads the token's file each time, which costs little beside an HTTPS call.
	secret func() string
}

func newToken(id, secret, file string) (t token, err error) {
	switch t.id = strings.TrimSpace(id); {
	case t.id == "":
		err = errors.New("--proxmox-token-id is required, as in drover@pve!provider")
	case !tokenIDForm.MatchString(t.id):
		err = errors.New("--proxmox-token-id must have the form user@realm!name, without the secret")
	case file != "":
		t.secret, err = userfile.Follow(func() (string, error) { return readSecret(t.id, file) })
	case secret == "":
		err = errors.New("a token secret is required: set --proxmox-token-file or --proxmox-token-secret")
	default:
		secret, err = parseSecret(t.id, "--proxmox-token-secret", secret)
		t.secret = func() string { return secret }
	}
	return t, err
}

func readSecret(id, file string) (string, error) {
	text, err := userfile.ReadText(file)
	if err != nil {
		return "", fmt.Errorf("read --proxmox-token-file: %w", err)
	}
	return parseSecret(id, "--proxmox-token-file "+file, text)
}

func parseSecret(id, source, text string) (string, error) {
	secret := strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(text), "PVEAPIToken="), id+"=")
	if !secretForm.MatchString(secret) {
		return "", fmt.Errorf("%s must hold the token's secret alone, on one line", source)
	}
	return secret, nil
}
