package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
)

// Print writes the report as JSON or as a table, and returns an error if a check has failed.
func (r *Report) Print(w io.Writer, asJSON bool) error {
	if asJSON {
		out := json.NewEncoder(w)
		out.SetIndent("", "  ")
		out.SetEscapeHTML(false)
		return errors.Join(out.Encode(r), r.Err())
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RESULT\tCHECK\tFINDING")
	for _, f := range r.Findings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.ToUpper(string(f.Level)), printable(f.Check), printable(f.Message))
		label := "  fix:"
		for line := range strings.Lines(f.Fix) {
			fmt.Fprintf(table, "\t%s\t%s\n", label, printable(line))
			label = ""
		}
	}
	fmt.Fprintf(table, "\n%d ok, %d warned, %d failed\n", r.count(OK), r.count(Warn), r.count(Fail))
	return errors.Join(table.Flush(), r.Err())
}

// printable keeps what a guest or a server said from forging a row, or from steering the terminal.
func printable(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text))
}
