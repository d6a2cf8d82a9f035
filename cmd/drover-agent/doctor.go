package main

import (
	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/agent/config"
	agentdoctor "drover/internal/agent/doctor"
	"drover/internal/doctor"
	"drover/internal/tlsconf"
)

func newDoctorCommand(configPath *string) *cobra.Command {
	var identity tlsconf.Files
	var format doctor.Format
	cmd := &cobra.Command{
		Use:   "doctor [VM]",
		Short: "Check this host, and a VM from its tap to cloud-init, and say how to fix what is wrong",
		Long:  "It changes nothing, and exits with 1 if a check fails. Only a VM's checks need the agent to run.",
		Example: `  drover-agent doctor
  drover-agent doctor web -o json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var report doctor.Report
			if cfg, err := config.Load(*configPath); report.Passes("config", err, doctor.Command("editor", *configPath)) {
				connect := func() (*host.Client, error) { return ownClient(cfg.API, identity) }
				agentdoctor.Examine(cmd.Context(), cfg, connect, args, &report)
			}
			return report.Print(cmd.OutOrStdout(), format)
		},
	}
	cmd.Flags().VarP(&format, "output", "o", "form of the report")
	cmd.Flags().StringVar(&identity.Cert, "cert", "", "client certificate, if the agent has api.tls.client_ca")
	cmd.Flags().StringVar(&identity.Key, "key", "", "its private key")
	cmd.MarkFlagsRequiredTogether("cert", "key")
	return cmd
}
