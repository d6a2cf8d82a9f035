package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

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

func (f *providerFlags) sharedSealer() (*store.Sealer, error) {
	switch {
	case f.state.keyFile != "":
		return store.ReadSealer(f.state.keyFile)
	case f.backend == backendFake:
		return store.PublicSealer(), nil
	}
	return nil, errors.New("state in etcd needs --state-key-file, with the same key for every provider; make one with: openssl rand -hex 32")
}
