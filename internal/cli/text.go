package cli

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable spells out whatever a terminal would act on or hide, such as escapes, line breaks and changes of direction.
func Printable(text string) string { return spellOut(text, "") }

// PrintableLines is Printable, but keeps line breaks and tabs.
func PrintableLines(text string) string { return spellOut(text, "\n\t") }

func spellOut(text, keep string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(keep, r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}
