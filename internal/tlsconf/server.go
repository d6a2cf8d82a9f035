package tlsconf

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
)

// Server returns TLS 1.3 settings that follow the files. If they change to something unusable,
// as happens halfway through a rotation, the last good ones stay in use.
func Server(files Files, log *slog.Logger, protocols ...string) (*tls.Config, error) {
	if files.Cert == "" {
		return nil, errors.New("a TLS server needs a certificate")
	}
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
	seen    texts
	current *tls.Config
}

// refresh compares contents, since mounted secrets and copies that keep their times defeat comparing times.
func (r *reloader) refresh() (changed bool, err error) {
	content, err := r.files.read()
	if r.current != nil && content == r.seen {
		return false, nil
	}
	if r.seen = content; err != nil {
		return true, err
	}
	parsed, err := r.files.parse(content)
	if err != nil {
		return true, err
	}
	r.current = &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*parsed.own}, ClientCAs: parsed.trusted, NextProtos: r.protocols}
	if parsed.trusted != nil {
		r.current.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return true, nil
}
