// Package ui is how commands talk to a person or a script: tables, JSON, progress and questions.
package ui

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"drover/internal/cli"
)

// Format is the value of --output.
type Format struct{ JSON bool }

// Register adds --output to a command and those below it.
func (f *Format) Register(cmd *cobra.Command) {
	cmd.PersistentFlags().VarP(f, "output", "o", "table or json")
	cli.Share(cmd.PersistentFlags(), "output")
	CompleteWith(cmd, "output", "table", "json")
}

func (f *Format) Type() string { return "format" }

func (f *Format) String() string {
	if f.JSON {
		return "json"
	}
	return "table"
}

func (f *Format) Set(value string) error {
	if value != "table" && value != "json" {
		return errors.New("it must be table or json")
	}
	f.JSON = value == "json"
	return nil
}

// CompleteWith offers fixed words for a flag.
func CompleteWith(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// JSON prints a value, indented.
func JSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Table prints rows in columns. No cell can affect the terminal, or pass for another row.
func Table(cmd *cobra.Command, rows [][]string) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(cli.Printable(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// Line prints one line of the result.
func Line(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.OutOrStdout(), cli.Printable(fmt.Sprintf(format, args...)))
}

// decoration is colours, cursor movements and carriage returns, of which a boot log is full.
var decoration = regexp.MustCompile("\x1b\\[[0-?]*[ -/]*[@-~]|\r")

// Relay passes a guest's output on: as it is to a file or pipe, and disarmed to a terminal.
func Relay(w io.Writer, text string) error {
	if _, ok := Terminal(w); ok {
		text = cli.PrintableLines(decoration.ReplaceAllString(text, ""))
	}
	_, err := io.WriteString(w, text)
	return err
}

// Terminal returns the descriptor of a stream that is a terminal.
func Terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// Bytes is a size for people.
func Bytes(n int64) string {
	size, units := float64(n)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
