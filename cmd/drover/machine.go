package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"drover/api/operator"
	"drover/internal/tlsconf"
)

// providerTarget is the flags of a command that calls a provider.
type providerTarget struct {
	addr string
	tls  tlsconf.Files
}

func (t *providerTarget) register(flags *pflag.FlagSet) {
	flags.StringVar(&t.addr, "addr", "127.0.0.1:9000", "the provider's gRPC address")
	flags.StringVar(&t.tls.CA, "tls-ca", "", "PEM CA of the provider's certificate; turns TLS on")
	flags.StringVar(&t.tls.Cert, "tls-cert", "", "PEM client certificate, for bigfleet://admin")
	flags.StringVar(&t.tls.Key, "tls-key", "", "PEM key of --tls-cert")
}

func (t *providerTarget) dial() (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if t.tls != (tlsconf.Files{}) {
		config, err := tlsconf.Client(t.tls)
		if err != nil {
			return nil, err
		}
		security = credentials.NewTLS(config)
	}
	return grpc.NewClient(t.addr, grpc.WithTransportCredentials(security), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(256<<20)))
}

func newMachineCommand() *cobra.Command {
	var target providerTarget
	cmd := &cobra.Command{Use: "machine", Short: "Act on a provider's machines"}
	target.register(cmd.PersistentFlags())
	cmd.AddCommand(&cobra.Command{
		Use:   "recycle ID",
		Short: "Destroy a FAILED machine's VM, whatever runs on it, and offer its slot again",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			conn, err := target.dial()
			if err != nil {
				return err
			}
			defer conn.Close()
			if _, err := operator.NewOperatorClient(conn).Recycle(cmd.Context(), &operator.RecycleRequest{MachineId: args[0]}); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), args[0], "is being recycled")
			return nil
		},
	})
	return cmd
}
