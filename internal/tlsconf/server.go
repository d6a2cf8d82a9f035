// Package tlsconf builds TLS settings from files that may be replaced while the process runs.
package tlsconf

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
)

// Files are paths of PEM files. With a CA, a server demands a client certificate that it signed.
type Files struct{ Cert, Key, CA string }

// Server returns TLS 1.3 settings that follow the files. If they change to something unusable,
// as happens halfway through a rotation, the last good ones stay in use.
func Server(files Files, log *slog.Logger, protocols ...string) (*tls.Config, error) {
	r := &reloader{files: files, protocols: protocols}
	if _, err := r.refresh(); err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if changed, err := r.refresh(); changed && err != nil {
				log.Warn("keeping the previous TLS certificate", "err", err)
			} else if changed {
				log.Info("reloaded the TLS certificate", "cert", files.Cert)
			}
			return r.current, nil
		},
	}, nil
}

type reloader struct {
	files     Files
	protocols []string

	mu      sync.Mutex
	seen    [][]byte
	current *tls.Config
}

// refresh compares contents, since mounted secrets and copies that keep their times defeat comparing times.
func (r *reloader) refresh() (changed bool, err error) {
	contents := make([][]byte, 3)
	for i, path := range []string{r.files.Cert, r.files.Key, r.files.CA} {
		if path != "" {
			var readErr error
			contents[i], readErr = os.ReadFile(path)
			err = errors.Join(err, readErr)
		}
	}
	if slices.EqualFunc(contents, r.seen, bytes.Equal) {
		return false, nil
	}
	r.seen = contents
	if err != nil {
		return true, fmt.Errorf("read the TLS files: %w", err)
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return true, fmt.Errorf("load %s and %s: %w", r.files.Cert, r.files.Key, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, NextProtos: r.protocols}
	if r.files.CA != "" {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(contents[2]) {
			return true, fmt.Errorf("%s holds no PEM certificate", r.files.CA)
		}
	}
	r.current = config
	return true, nil
}
