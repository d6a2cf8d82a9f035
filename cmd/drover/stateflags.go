package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"drover/internal/provider"
	"drover/internal/store"
	"drover/internal/store/etcd"
	"drover/internal/tlsconf"
	"drover/internal/userfile"
)

type stateFlags struct {
	place, keyFile string
	etcd           etcdFlags
}

type etcdFlags struct {
	tls                tlsconf.Files
	user, passwordFile string
}

func isEtcd(place string) bool { return strings.HasPrefix(place, etcd.Scheme) }

func (f *etcdFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.tls.CA, "etcd-ca-file", "", "PEM CA of etcd's certificates; turns TLS on")
	flags.StringVar(&f.tls.Cert, "etcd-cert-file", "", "PEM client certificate for etcd; turns TLS on")
	flags.StringVar(&f.tls.Key, "etcd-key-file", "", "PEM key of --etcd-cert-file")
	flags.StringVar(&f.user, "etcd-user", "", "etcd user")
	flags.StringVar(&f.passwordFile, "etcd-password-file", "", "file with the password of --etcd-user")
}

// cluster reads the files afresh at each call.
func (f *etcdFlags) cluster(place string) (_ *etcd.Cluster, err error) {
	config := etcd.Config{URL: place, User: f.user}
	switch {
	case (f.user == "") != (f.passwordFile == ""):
		return nil, errors.New("--etcd-user and --etcd-password-file go together")
	case (f.tls.Cert == "") != (f.tls.Key == ""):
		return nil, errors.New("--etcd-cert-file and --etcd-key-file go together")
	case f.tls != tlsconf.Files{}:
		if config.TLS, err = tlsconf.Client(f.tls); err != nil {
			return nil, fmt.Errorf("TLS for etcd: %w", err)
		}
		config.TLS.MinVersion = 0 // etcd 3.4 stops at TLS 1.2, which is Go's least
	}
	if f.passwordFile != "" {
		if config.Password, err = userfile.ReadText(f.passwordFile); err != nil {
			return nil, fmt.Errorf("read --etcd-password-file: %w", err)
		}
		config.Password = strings.TrimSpace(config.Password)
	}
	return etcd.New(config)
}

func (d *daemon) openLocalState() (store.Store, *store.Sealer, error) {
	path := d.state.place
	if strings.Contains(path, "://") {
		return nil, nil, fmt.Errorf("--state must be a file, or begin with %s", etcd.Scheme)
	}
	if path == "" {
		if d.backend == backendFake {
			return &store.Memory{}, store.NewSealer(), nil
		}
		var err error
		if path, err = defaultStatePath(d.label); err != nil {
			return nil, nil, fmt.Errorf("find a place for the state: %w; set --state", err)
		}
		d.log.Info("keeping state in the default place", "state", path)
	}
	if original, err := provider.ImportInPlace(path); err != nil {
		return nil, nil, fmt.Errorf("import --state %s: %w", path, err)
	} else if original != "" {
		d.log.Info("imported the state of BigFleet's provider", "state", path, "original", original)
	}
	state, err := store.OpenBolt(path)
	if err != nil {
		return nil, nil, fmt.Errorf("open --state %s: %w", path, err)
	}
	sealer, err := store.OpenSealer(cmp.Or(d.state.keyFile, path+".key"))
	if err != nil {
		return nil, nil, errors.Join(err, state.Close())
	}
	return state, sealer, nil
}

func defaultStatePath(label string) (string, error) {
	dir, err := defaultStateDir()
	return filepath.Join(dir, url.PathEscape(label)+".db"), err
}

// defaultStateDir honours systemd's StateDirectory, then the XDG base directories.
func defaultStateDir() (string, error) {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return dirs[0], nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "drover"), nil
	}
	if os.Geteuid() == 0 {
		return "/var/lib/drover", nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "drover"), err
}
