package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"drover/internal/atomicfile"
	"drover/internal/userfile"
)

const keyBytes = 32

// Sealer encrypts secrets on their way into a store, whose freed pages keep old bytes.
type Sealer struct {
	aead        cipher.AEAD
	fingerprint string
}

// NewSealer has a random key that ends with the process.
func NewSealer() *Sealer { return sealerOf(randomKey()) }

// PublicSealer has a key that everyone knows, for processes that share a store and have nothing to hide.
func PublicSealer() *Sealer { return sealerOf([keyBytes]byte{}) }

// OpenSealer reads its key from a file of 64 hexadecimal digits, which it writes first if there is none.
func OpenSealer(path string) (*Sealer, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := atomicfile.Write(path, fmt.Appendf(nil, "%x\n", randomKey()), 0o600); err != nil {
			return nil, fmt.Errorf("encryption key: %w", err)
		}
	}
	return ReadSealer(path)
}

// ReadSealer is OpenSealer for a key that others share, and that must therefore exist.
func ReadSealer(path string) (*Sealer, error) {
	text, err := userfile.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("encryption key: %w", err)
	}
	key, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(key) != keyBytes {
		return nil, fmt.Errorf("encryption key %s: want %d hexadecimal digits, as `openssl rand -hex 32` prints", path, 2*keyBytes)
	}
	return sealerOf([keyBytes]byte(key)), nil
}

func randomKey() (key [keyBytes]byte) {
	_, _ = rand.Read(key[:]) // never fails
	return key
}

func sealerOf(key [keyBytes]byte) *Sealer {
	// Neither fails with a key of this size.
	block, _ := aes.NewCipher(key[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	sum := sha256.Sum256(key[:])
	return &Sealer{aead, hex.EncodeToString(sum[:8])}
}

// Fingerprint tells keys apart without revealing them.
func (s *Sealer) Fingerprint() string { return s.fingerprint }

// Seal encrypts a secret and binds it to its purpose, so that it cannot be passed off as another.
func (s *Sealer) Seal(secret []byte, purpose string) []byte {
	return s.aead.Seal(nil, nil, secret, []byte(purpose))
}

// Unseal reverses Seal.
func (s *Sealer) Unseal(sealed []byte, purpose string) ([]byte, error) {
	secret, err := s.aead.Open(nil, nil, sealed, []byte(purpose))
	if err != nil {
		return nil, errors.New("it is damaged, or the encryption key is not the one it was stored with")
	}
	return secret, nil
}
