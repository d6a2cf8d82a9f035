package ui

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"drover/internal/cli"
)

// Details prints every field of a value under its JSON name, in the manner of YAML.
func Details(cmd *cobra.Command, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// A node keeps the fields in order. YAML refuses control characters that JSON lets through.
	var document yaml.Node
	if yaml.Unmarshal(encoded, &document) != nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), cli.Printable(string(encoded)))
		return err
	}
	plain(&document)
	encoder := yaml.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent(2)
	return encoder.Encode(&document)
}

func plain(node *yaml.Node) {
	node.Style, node.Value = 0, cli.PrintableLines(node.Value)
	for _, child := range node.Content {
		plain(child)
	}
}
