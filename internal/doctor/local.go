package doctor

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/tlsconf"
)

const renewalNotice = 14 * 24 * time.Hour

// TryListen returns the error that a server would get.
func TryListen(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", addr, err)
	}
	return listener.Close()
}

// ListenFix is the fix for an error of TryListen. The setting is what names the address.
func ListenFix(addr, setting string) string {
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return Comment("write " + setting + " as HOST:PORT")
	}
	return Command("ss", "-ltnp", "sport = :"+port) + "  " + Comment("stop what holds the port, or change "+setting)
}

// DialAddress is where to reach a server that listens on addr.
func DialAddress(addr string) string {
	if host, port, err := net.SplitHostPort(addr); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}

// ServerCertificate checks that a server could use the files, and that its clients would not find them out of date.
func (r *Report) ServerCertificate(check string, files tlsconf.Files) {
	fix := Command("openssl", "x509", "-noout", "-subject", "-dates", "-in", files.Cert) + "  # replace it with a valid one, and its key"
	if _, err := tlsconf.Server(files, slog.New(slog.DiscardHandler)); !r.Passes(check, err, fix) {
		return
	}
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if !r.Passes(check, err, fix) {
		return
	}
	validity := fmt.Sprintf("%s is valid from %s until %s", files.Cert, pair.Leaf.NotBefore.Format(time.DateTime), pair.Leaf.NotAfter.Format(time.DateTime))
	switch left := time.Until(pair.Leaf.NotAfter); {
	case left < 0 || time.Now().Before(pair.Leaf.NotBefore):
		r.Fail(check, validity+", and not now", fix)
	case left < renewalNotice:
		r.Warn(check, validity+", which is soon", fix)
	default:
		r.OK(check, validity)
	}
}

// ErrLocked says that a process has a database open.
var ErrLocked = errors.New("it is locked by another process")

// OnCopy calls inspect with the path of a copy of a database, since opening one writes to it.
// If there is none yet, it only checks that one could be made, and returns false.
func OnCopy(path string, inspect func(path string) error) (found bool, err error) {
	original, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return false, Writable(filepath.Dir(path))
	} else if err != nil {
		return false, err
	}
	defer original.Close()
	if err := unix.Flock(int(original.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return true, ErrLocked
	}
	dir, err := os.MkdirTemp("", "drover-doctor")
	if err != nil {
		return true, err
	}
	defer os.RemoveAll(dir)
	duplicate, err := os.Create(filepath.Join(dir, filepath.Base(path)))
	if err != nil {
		return true, err
	}
	_, err = io.Copy(duplicate, original)
	// The lock goes at once, so that a program that is starting need not wait for the inspection.
	if err := errors.Join(err, duplicate.Close(), original.Close()); err != nil {
		return true, err
	}
	return true, inspect(duplicate.Name())
}

// Writable returns an error unless this user can write in a directory, or could make it.
func Writable(dir string) error {
	err := unix.Access(dir+"/.", unix.W_OK|unix.X_OK)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return Writable(parent)
	} else if err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return nil
}
