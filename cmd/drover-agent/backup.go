package main

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/agent"
	"drover/internal/agent/config"
	"drover/internal/store"
	"drover/internal/tlsconf"
	"drover/internal/userfile"
)

func newBackupCommand(configPath *string) *cobra.Command {
	var identity tlsconf.Files
	cmd := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Save the records of the agent that runs on this host, without their key",
		Example: "  drover-agent backup agent.backup",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := config.Load(*configPath)
			if err != nil {
				return err
			}
			client, err := ownClient(cfg.API, identity)
			if err != nil {
				return err
			}
			backup, err := client.Backup(cmd.Context())
			if err != nil {
				return fmt.Errorf("get a backup from the running agent: %w", err)
			}
			return store.WriteBackup(args[0], backup)
		},
	}
	cmd.Flags().StringVar(&identity.Cert, "cert", "", "client certificate, if the agent has api.tls.client_ca")
	cmd.Flags().StringVar(&identity.Key, "key", "", "its private key")
	cmd.MarkFlagsRequiredTogether("cert", "key")
	return cmd
}

func newRestoreCommand(configPath *string) *cobra.Command {
	var disconnect bool
	cmd := &cobra.Command{
		Use:     "restore FILE",
		Short:   "Fill the empty database of a stopped agent from a backup",
		Example: "  drover-agent restore agent.backup",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := config.Load(*configPath)
			if err != nil {
				return err
			}
			backup, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer backup.Close()
			unknown, err := agent.Restore(cfg, backup, disconnect)
			for _, vm := range unknown {
				cmd.PrintErrln("not in the backup, and left alone:", vm)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&disconnect, "disconnect-unknown", false, "go on although running VMs that the backup does not know will lose their network")
	return cmd
}

// ownClient calls the agent that has this configuration.
func ownClient(api config.API, identity tlsconf.Files) (*host.Client, error) {
	transport := &http.Transport{}
	// Dialling an empty or unspecified address reaches this host.
	client := &host.Client{URL: "http://" + api.HostPort(), HTTP: &http.Client{Transport: transport, Timeout: 5 * time.Minute}}
	if api.Auth == config.AuthToken {
		text, err := userfile.ReadText(api.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("read api.token_file: %w", err)
		}
		tokens := strings.Fields(text)
		if len(tokens) == 0 {
			return nil, fmt.Errorf("api.token_file %s is empty", api.TokenFile)
		}
		client.Token = func() string { return tokens[0] }
	}
	if api.TLS.Cert == "" {
		return client, nil
	}
	if api.TLS.ClientCA != "" && identity.Cert == "" {
		return nil, errors.New("the agent has api.tls.client_ca, so pass --cert and --key")
	}
	served, err := tls.LoadX509KeyPair(api.TLS.Cert, api.TLS.Key)
	if err != nil {
		return nil, fmt.Errorf("api.tls: %w", err)
	}
	secure, err := tlsconf.Client(identity)
	if err != nil {
		return nil, err
	}
	// The certificate need not name this address, and its CA is not known here, so it is pinned instead.
	secure.InsecureSkipVerify = true
	secure.VerifyConnection = func(state tls.ConnectionState) error {
		if !bytes.Equal(state.PeerCertificates[0].Raw, served.Certificate[0]) {
			return errors.New("the server's certificate is not api.tls.cert")
		}
		return nil
	}
	client.URL, transport.TLSClientConfig = "https://"+api.HostPort(), secure
	return client, nil
}
