package store

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"drover/internal/atomicfile"
)

const keyBytes = 32

// Sealer encrypts secrets on their way into a store, whose freed pages keep old bytes.
type Sealer struct{ aead cipher.AEAD }

// NewSealer has a random key that ends with the process.
func NewSealer() *Sealer { return sealerOf(randomKey()) }

// OpenSealer reads its key from a file of 64 hexadecimal digits, which it writes first if there is none.
func OpenSealer(path string) (*Sealer, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		text = fmt.Appendf(nil, "%x\n", randomKey())
		err = atomicfile.Write(path, text, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("encryption key: %w", err)
	}
	key, err := hex.DecodeString(string(bytes.TrimSpace(text)))
	if err != nil || len(key) != keyBytes {
		return nil, fmt.Errorf("encryption key %s: want %d hexadecimal digits", path, 2*keyBytes)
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
	return &Sealer{aead}
}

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
