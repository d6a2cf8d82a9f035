package pve

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"drover/internal/userfile"
)

var errFingerprint = errors.New("server certificate fingerprint does not match")

type fingerprint [sha256.Size]byte

func (f fingerprint) String() string { return strings.ReplaceAll(fmt.Sprintf("% X", f[:]), " ", ":") }

// parseFingerprint accepts what Proxmox shows and what openssl prints.
func parseFingerprint(text string) (fingerprint, error) {
	digits := strings.ToLower(text[strings.LastIndex(text, "=")+1:])
	digits = strings.ReplaceAll(strings.Join(strings.Fields(digits), ""), ":", "")
	sum, err := hex.DecodeString(strings.TrimPrefix(digits, "sha256"))
	if err != nil || len(sum) != sha256.Size {
		return fingerprint{}, fmt.Errorf("--proxmox-tls-fingerprint: %q is not a SHA-256 fingerprint (64 hex digits, colons optional)", text)
	}
	return fingerprint(sum), nil
}

func trustConfig(caFile string, fingerprints []string) (*tls.Config, error) {
	if caFile == "" && len(fingerprints) == 0 {
		return nil, errors.New("TLS verification material is required: set --proxmox-ca-file " +
			"(the cluster's /etc/pve/pve-root-ca.pem) or --proxmox-tls-fingerprint")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		pem, err := userfile.ReadText(caFile)
		if err != nil {
			return nil, fmt.Errorf("read --proxmox-ca-file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			return nil, fmt.Errorf("read --proxmox-ca-file: %s holds no PEM certificate", caFile)
		}
	}
	if len(fingerprints) == 0 {
		return config, nil
	}

	pins := make([]fingerprint, len(fingerprints))
	for i, text := range fingerprints {
		var err error
		if pins[i], err = parseFingerprint(text); err != nil {
			return nil, err
		}
	}
	// This turns off only the chain and name checks, which the pin replaces.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		seen := fingerprint(sha256.Sum256(state.PeerCertificates[0].Raw))
		if !slices.Contains(pins, seen) {
			return fmt.Errorf("%w --proxmox-tls-fingerprint: the server presents %s; "+
				"if its certificate was renewed, pin the new one or switch to --proxmox-ca-file", errFingerprint, seen)
		}
		return nil
	}
	return config, nil
}
