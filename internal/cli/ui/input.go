package ui

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"drover/internal/cli"
)

// Require makes flags compulsory.
func Require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(flag))
	}
}

// ReadFile reads a file, or standard input for "-", and refuses more than limit bytes.
func ReadFile(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	source, name := cmd.InOrStdin(), "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, cli.Errorf(cli.Usage, "%w", err)
		}
		defer file.Close()
		source, name = file, path
	}
	content, err := io.ReadAll(io.LimitReader(source, limit+1))
	if err == nil && int64(len(content)) > limit {
		return nil, cli.Errorf(cli.Usage, "%s is larger than the limit of %s", name, Bytes(limit))
	}
	return content, err
}
