package userfile

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Suggest words the likely fix for a name that is not among the known ones.
func Suggest(name string, known []string) string {
	known = slices.Sorted(slices.Values(known))
	best, least := "", max(3, utf8.RuneCountInString(name)/3+1)
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); distance < least {
			best, least = candidate, distance
		}
	}
	if best != "" {
		return `did you mean "` + best + `"?`
	}
	return "known: " + strings.Join(known, ", ")
}
