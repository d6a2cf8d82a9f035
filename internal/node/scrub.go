package node

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	redacted       = "[redacted]"
	maxExcerpt     = 1024
	maxScrubbed    = 16 << 10
	minSecretBytes = 4
	secretName     = `[\w-]*(?:token|secret|passw(?:or)?d|pass\b|credential|key)[\w-]*`
	secretValue    = `(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"';,]+))`
)

var (
	bootstrapToken = regexp.MustCompile(`\b([a-z0-9]{6})\.([a-z0-9]{16})\b`)
	// Secrets by their shape alone: private keys, JSON web tokens and bootstrap tokens.
	secretShape = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)` +
		`|eyJ[\w-]+\.[\w-]+\.[\w-]*|[a-z0-9]{6}\.[a-z0-9]{16}\b`)
	// Secrets by what they are called: NAME=value, --name value, YAML and JSON keys, bearer tokens and URL passwords.
	namedSecret = regexp.MustCompile(`(?im)(?:` + secretName + `=|--` + secretName + `[ \t]+|^[ \t-]*` + secretName +
		`:[ \t]+|"` + secretName + `":[ \t]*|bearer )` + secretValue + `|://[^\s/:@]+:([^\s/@]+)@`)
	// kubectl logs each failed discovery before it gives the same reason plainly.
	kubectlNoise = regexp.MustCompile(`(?m)^E\d{4} .* memcache\.go:.*$`)
	word         = regexp.MustCompile(`[\w+/-]{8,}`)
	wordPieces   = regexp.MustCompile(`[A-Za-z0-9]{12,}`)
)

// excerpt makes the end of a command's output fit for an error: one short line, without secrets.
func excerpt(output string, blob []byte) string {
	// The guest chooses the output, and each of its words costs a search of the blob. A cut word may be half a secret.
	if len(output) > maxScrubbed {
		output = output[len(output)-maxScrubbed:]
		output = output[strings.IndexAny(output, " \n")+1:]
	}
	text := strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, scrub(kubectlNoise.ReplaceAllString(output, ""), blob))
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > maxExcerpt {
		text = "..." + strings.ToValidUTF8(text[len(text)-maxExcerpt:], "")
	}
	return text
}

// scrub hides what looks like a secret, either in itself or by its place in the blob.
func scrub(output string, blob []byte) string {
	if output == "" {
		return ""
	}
	secrets := slices.Concat(captures(namedSecret, blob), captures(bootstrapToken, blob), captures(namedSecret, []byte(output)))
	for _, w := range word.FindAllString(output, -1) {
		if looksSecret(w) && bytes.Contains(blob, []byte(w)) {
			secrets = append(secrets, w)
		}
	}
	// Longest first, so that hiding one secret cannot break up another.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		pairs = append(pairs, secret, redacted)
	}
	return strings.NewReplacer(pairs...).Replace(secretShape.ReplaceAllString(output, redacted))
}

// captures returns what the pattern's groups match, except variables and paths.
func captures(pattern *regexp.Regexp, text []byte) []string {
	var found []string
	for _, match := range pattern.FindAllSubmatch(text, -1) {
		for _, group := range match[1:] {
			value := string(group)
			isPath := strings.HasPrefix(value, "/") && strings.Count(value, "/") > 1 && !looksSecret(value)
			if len(value) >= minSecretBytes && value[0] != '$' && !strings.HasPrefix(value, "--") && !isPath {
				found = append(found, value)
			}
		}
	}
	return found
}

// looksSecret tells keys and hashes from words, host names and paths.
func looksSecret(w string) bool {
	hasDigit := func(s string) bool { return strings.ContainsFunc(s, unicode.IsDigit) }
	mixedCase := strings.ContainsFunc(w, unicode.IsUpper) && strings.ContainsFunc(w, unicode.IsLower)
	saysSo := strings.Contains(strings.ToLower(w), "secret") && !strings.Contains(w, "/")
	return saysSo || len(w) >= 32 && (mixedCase || hasDigit(w) && !strings.Contains(w, "/")) ||
		slices.ContainsFunc(wordPieces.FindAllString(w, -1), func(piece string) bool {
			return hasDigit(piece) && strings.ContainsFunc(piece, unicode.IsLetter)
		})
}
