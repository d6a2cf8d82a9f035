package doctor

import (
	"regexp"
	"slices"
	"strings"
)

// LowerQuota is the fix for a quota that does not fit.
const LowerQuota = "# lower count in --offerings (or --seed-count), or choose a smaller instance type"

// Remedy is the fix for a failure whose text holds a phrase.
type Remedy struct{ Phrase, Fix string }

// FixFor returns the first remedy that fits, or else the fallback.
func FixFor(failure string, remedies []Remedy, fallback string) string {
	if i := slices.IndexFunc(remedies, func(r Remedy) bool { return strings.Contains(failure, r.Phrase) }); i >= 0 {
		return remedies[i].Fix
	}
	return fallback
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-]+$`)

// Command is a line from which a POSIX shell reads exactly these words.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// Comment is advice that does nothing when it is pasted into a shell.
func Comment(advice string) string { return "# " + printable(advice) }
