//go:build linux

package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// stallTimeout is how long a server may send nothing.
const stallTimeout = time.Minute

// Redact returns a source without the parts of a URL that may hold credentials.
func Redact(source string) string {
	if strings.HasPrefix(source, "/") {
		return source
	}
	u, err := url.Parse(source)
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") { // a password with an unescaped "/", "?" or "#"
		return "(URL withheld)"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// CheckSource refuses at once what Import would refuse before reading anything.
func (c Catalogue) CheckSource(source string) error {
	if isURL(source) {
		return checkURL(source)
	}
	file, _, err := c.Allowed.open(source, os.O_RDONLY)
	if err != nil {
		return fmt.Errorf("%q: %w", Redact(source), err)
	}
	return file.Close()
}

func isURL(source string) bool {
	return !strings.HasPrefix(source, "/") && strings.Contains(source, ":")
}

func checkURL(source string) error {
	if u, err := url.Parse(source); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("%w: the source must be an absolute path or a valid http(s) URL", ErrNotAllowed)
	}
	return nil
}

// openSource also returns the size, or 0 if that is unknown.
func (c Catalogue) openSource(ctx context.Context, source string) (io.ReadCloser, int64, error) {
	if isURL(source) {
		return startDownload(ctx, source)
	}
	file, _, err := c.Allowed.open(source, os.O_RDONLY)
	if err != nil {
		return nil, 0, err
	}
	stat, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, stat.Size(), nil
}

// download is a response body that fails when the server stalls.
type download struct {
	body   io.ReadCloser
	stall  *time.Timer
	cancel context.CancelCauseFunc
}

func startDownload(ctx context.Context, source string) (io.ReadCloser, int64, error) {
	if err := checkURL(source); err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	d := &download{body: http.NoBody, cancel: cancel}
	d.stall = time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("the server sent nothing for %s", stallTimeout)) })
	size, err := d.request(ctx, source)
	if err != nil {
		_ = d.Close()
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		// net/http quotes the header, which is often a signed URL.
		if strings.Contains(err.Error(), "Location header") {
			err = errors.New("the server redirected to something that is not a URL")
		}
		return nil, 0, err
	}
	return d, size, nil
}

func (d *download) request(ctx context.Context, source string) (size int64, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return 0, err
	}
	request.Close = true
	request.Header.Set("Accept-Encoding", "identity")
	request.Header.Set("Referer", Redact(source))   // or a redirect's target would be told the query
	response, err := http.DefaultClient.Do(request) //nolint:bodyclose // by d.Close
	if err != nil {
		return 0, err
	}
	d.body = response.Body
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return max(response.ContentLength, 0), nil
}

func (d *download) Read(p []byte) (int, error) {
	d.stall.Reset(stallTimeout)
	defer d.stall.Stop()
	return d.body.Read(p)
}

func (d *download) Close() error {
	d.stall.Stop()
	d.cancel(nil)
	return d.body.Close()
}

// copySparse leaves holes for runs of zeros. It calls step before each write, and stops at its error.
func copySparse(to *os.File, from io.Reader, step func(done int64) error) (size int64, sum string, err error) {
	hash := sha256.New()
	buffer, zeros := make([]byte, 256<<10), make([]byte, 256<<10)
	for {
		n, readErr := from.Read(buffer)
		chunk := buffer[:n]
		if err := step(size + int64(n)); err != nil {
			return 0, "", err
		}
		if !bytes.Equal(chunk, zeros[:n]) {
			if _, err := to.WriteAt(chunk, size); err != nil {
				return 0, "", err
			}
		}
		hash.Write(chunk)
		size += int64(n)
		if errors.Is(readErr, io.EOF) {
			return size, hex.EncodeToString(hash.Sum(nil)), to.Truncate(size)
		} else if readErr != nil {
			return 0, "", fmt.Errorf("after %d bytes: %w", size, readErr)
		}
	}
}
