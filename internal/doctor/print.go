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

// Format is the value of the flag --output. The zero value is a table.
type Format struct{ json bool }

func (f *Format) Set(name string) error {
	if name != "table" && name != "json" {
		return errors.New("want table or json")
	}
	f.json = name == "json"
	return nil
}

func (f *Format) String() string {
	if f.json {
		return "json"
	}
	return "table"
}

func (*Format) Type() string { return "table|json" }

// Print writes the report, and returns an error if a check has failed.
func (r *Report) Print(w io.Writer, format Format) error {
	if format.json {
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
