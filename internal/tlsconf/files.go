// Package tlsconf builds TLS settings from files that may be replaced while the process runs.
package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"drover/internal/userfile"
)

// Files are paths of PEM files. With a CA, a server demands a client certificate that it signed.
type Files struct{ Cert, Key, CA string }

// texts are the contents of Files.
type texts struct{ cert, key, ca string }

func (f Files) read() (content texts, err error) {
	read := func(path string) (text string) {
		if path != "" && err == nil {
			text, err = userfile.ReadText(path)
		}
		return text
	}
	if content = (texts{read(f.Cert), read(f.Key), read(f.CA)}); err != nil {
		return content, fmt.Errorf("read the TLS files: %w", err)
	}
	return content, nil
}

// credentials are what the texts hold. What the files do not name is nil.
type credentials struct {
	own     *tls.Certificate
	trusted *x509.CertPool
}

func (f Files) parse(content texts) (c credentials, err error) {
	if f.CA != "" {
		if c.trusted = x509.NewCertPool(); !c.trusted.AppendCertsFromPEM([]byte(content.ca)) {
			return c, fmt.Errorf("%s holds no PEM certificate", f.CA)
		}
	}
	if f.Cert != "" {
		pair, err := tls.X509KeyPair([]byte(content.cert), []byte(content.key))
		if err != nil {
			return c, fmt.Errorf("load %s and %s: %w", f.Cert, f.Key, err)
		}
		c.own = &pair
	}
	return c, nil
}
