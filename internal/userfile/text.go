// Package userfile reads the files that people write by hand, however their editor saved them.
package userfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the largest file that is read.
const MaxBytes = 4 << 20

// ReadText returns a UTF-8 or UTF-16 file as UTF-8, with no byte order mark and with plain line feeds.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if err != nil {
		return "", err
	}
	if len(raw) > MaxBytes {
		return "", fmt.Errorf("%s: larger than the limit of %d MiB", path, MaxBytes>>20)
	}
	text, err := decodeText(raw)
	if err != nil {
		return "", fmt.Errorf("%s:%w", path, err)
	}
	return text, nil
}

func decodeText(raw []byte) (string, error) {
	// Without a mark, UTF-16 shows in the zero half of its first character.
	var unmarked transform.Transformer = transform.Nop
	switch bytes.IndexByte(raw[:min(2, len(raw))], 0) {
	case 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	case 1:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	// Decoders turn what is invalid into RuneError, as ranging over a string does.
	decoded, _, err := transform.Bytes(unicode.BOMOverride(unmarked), raw)
	if err != nil {
		return "", fmt.Errorf("1: %w", err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded))
	if bad := strings.IndexFunc(text, func(r rune) bool { return r == utf8.RuneError || r == 0 }); bad >= 0 {
		return "", fmt.Errorf("%d: this is not UTF-8 or UTF-16 text; save the file as UTF-8", 1+strings.Count(text[:bad], "\n"))
	}
	return text, nil
}
