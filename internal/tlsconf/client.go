package tlsconf

import (
	"context"
	"crypto/tls"
	"net"

	"drover/internal/userfile"
)

// Client returns TLS 1.3 settings that trust the CA alone, or the system's if there is none.
// The certificate follows its files. The CA does so only through Dialer.
func Client(files Files) (*tls.Config, error) {
	current, err := userfile.Follow(func() (credentials, error) {
		content, err := files.read()
		if err != nil {
			return credentials{}, err
		}
		return files.parse(content)
	})
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: current().trusted}
	if files.Cert != "" {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return current().own, nil }
	}
	return config, nil
}

// Dial opens a connection, as http.Transport wants it.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// Dialer loads the settings for each connection, so that certificates and CAs rotate. The dialer's timeout covers the handshake.
func Dialer(dialer *net.Dialer, load func() (*tls.Config, error)) (Dial, error) {
	current, err := userfile.Follow(load)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		return (&tls.Dialer{NetDialer: dialer, Config: current()}).DialContext(ctx, network, address)
	}, nil
}
