package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"sync/atomic"
)

// Client returns TLS 1.3 settings that trust the CA alone, or the system's if there is none. The CA is read once.
// The certificate is read for each connection, and the last good one serves during a rotation.
func Client(files Files) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS13}
	if files.CA != "" {
		content, err := os.ReadFile(files.CA)
		if err != nil {
			return nil, fmt.Errorf("read the CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(content) {
			return nil, fmt.Errorf("%s holds no PEM certificate", files.CA)
		}
	}
	if files.Cert == "" {
		return config, nil
	}
	var last atomic.Pointer[tls.Certificate]
	load := func() error {
		pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
		if err != nil {
			return fmt.Errorf("load %s and %s: %w", files.Cert, files.Key, err)
		}
		last.Store(&pair)
		return nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		_ = load() // keeps the last good pair
		return last.Load(), nil
	}
	return config, load()
}
