package server

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strings"

	"drover/api/host"
	"drover/internal/agent/config"
	"drover/internal/atomicfile"
	"drover/internal/userfile"
)

const minTokenLength = 16

// Access decides who may call.
type Access struct{ api config.API }

// NewAccess writes a token to the token file if one is needed and there is none.
func NewAccess(api config.API) (Access, error) {
	access := Access{api}
	if api.Auth == config.AuthNone {
		return access, nil
	}
	if _, err := os.Stat(api.TokenFile); errors.Is(err, fs.ErrNotExist) {
		if err := atomicfile.Write(api.TokenFile, []byte(rand.Text()+rand.Text()+"\n"), 0o600); err != nil {
			return access, fmt.Errorf("write api.token_file: %w", err)
		}
	}
	_, err := access.tokens()
	return access, err
}

// tokens reads the file each time, so that a token is added or revoked by editing it.
func (a Access) tokens() ([]string, error) {
	text, err := userfile.ReadText(a.api.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("read api.token_file: %w", err)
	}
	tokens := strings.Fields(text)
	for _, token := range tokens {
		if len(token) < minTokenLength {
			tokens = nil
		}
	}
	if len(tokens) == 0 {
		return nil, fmt.Errorf("api.token_file %s must hold tokens of at least %d characters, one to a line", a.api.TokenFile, minTokenLength)
	}
	return tokens, nil
}

func (a Access) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.check(r); err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (a Access) check(r *http.Request) error {
	if a.api.Auth == config.AuthNone {
		return a.checkNotFromWebPage(r)
	}
	tokens, err := a.tokens()
	if err != nil {
		return err
	}
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	for _, token := range tokens {
		if strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(strings.TrimSpace(given)), []byte(token)) == 1 {
			return nil
		}
	}
	return &host.Error{Status: http.StatusUnauthorized, Message: "send the token from the agent's api.token_file as Authorization: Bearer"}
}

// checkNotFromWebPage keeps a page in a browser from calling an open API, directly or by rebinding its name to loopback.
func (a Access) checkNotFromWebPage(r *http.Request) error {
	name, _, _ := net.SplitHostPort(r.Host)
	rebound := r.Header.Get("Origin") != "" && a.api.Loopback() && !host.IsLoopback(name)
	if rebound || http.NewCrossOriginProtection().Check(r) != nil {
		return &host.Error{Status: http.StatusForbidden, Message: "requests from web pages are refused"}
	}
	return nil
}
