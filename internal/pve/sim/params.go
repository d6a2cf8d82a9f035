package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// args are a call's parameters. As in Perl, numbers and booleans are text too.
type args map[string][]string

func (a args) has(name string) bool { return len(a[name]) > 0 }
func (a args) on(name string) bool  { return a.str(name) == "1" }

func (a args) str(name string) string { return url.Values(a).Get(name) }

func (a args) int(name string) int { return atoi(a.str(name)) }

// onOr reads a boolean that has a default.
func (a args) onOr(name string, otherwise bool) bool { return a.on(name) || !a.has(name) && otherwise }

// list reads a parameter that is a list, whether repeated or joined by separators.
func (a args) list(name string) []string { return splitList(strings.Join(a[name], ",")) }

// forLog leaves out the payloads, which are large and may be secret.
func (a args) forLog() url.Values {
	kept := maps.Clone(a)
	delete(kept, "content")
	delete(kept, "input-data")
	delete(kept, "cipassword")
	return url.Values(kept)
}

func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

func parseForm(form string) args {
	parsed := args{}
	for _, pair := range strings.FieldsFunc(form, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(strings.ReplaceAll(pair, "+", " "), "=")
		name = unescape(name)
		parsed[name] = append(parsed[name], unescape(value))
	}
	return parsed
}

func parseJSON(body []byte, into args) (args, error) {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return nil, refuse(http.StatusNotImplemented, "malformed JSON string: %v", err)
	}
	for name, value := range fields {
		items, isArray := value.([]any)
		if !isArray {
			items = []any{value}
		}
		for _, item := range items {
			switch item := item.(type) {
			case nil:
			case bool:
				into[name] = append(into[name], strconv.Itoa(flag(item)))
			case string, json.Number:
				into[name] = append(into[name], fmt.Sprint(item))
			default:
				return nil, badParam(name, "type check ('string') failed - got HASH")
			}
		}
	}
	return into, nil
}

type schema map[string]field

// field describes a parameter. Its rules return Proxmox's complaint, or "".
type field struct {
	kind     string
	required bool
	rules    []rule
}

type rule func(value string) string

var (
	text    = field{kind: "string"}
	array   = field{kind: "array"}
	boolean = field{kind: "boolean"}.with(typed("boolean", `^[01]$`))
	integer = field{kind: "integer"}.with(typed("integer", `^[+-]?\d+$`))

	nodeName = regexp.MustCompile(`^` + dnsLabel + `$`)
	poolName = regexp.MustCompile(`^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+){0,2}$`)

	vmidField = integer.atLeast(100).atMost(999999999)
	nodeField = text.format(nodeName.String(), "value does not look like a valid node name")
	poolField = text.format(poolName.String(), "pool name contains invalid characters")
	nameField = text.format(`^(`+dnsLabel+`\.)*`+dnsLabel+`$`, "value does not look like a valid DNS name")
)

const dnsLabel = `[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?`

func complainIf(bad bool, format string, args ...any) string {
	if bad {
		return fmt.Sprintf(format, args...)
	}
	return ""
}

func typed(kind, pattern string) rule {
	re := regexp.MustCompile(pattern)
	return func(v string) string {
		return complainIf(!re.MatchString(v), "type check ('%s') failed - got '%s'", kind, v)
	}
}

func (f field) with(r rule) field {
	f.rules = append(slices.Clip(f.rules), r)
	return f
}

func (f field) must() field {
	f.required = true
	return f
}

func (f field) atLeast(n int) field {
	return f.with(func(v string) string { return complainIf(atoi(v) < n, "value must have a minimum value of %d", n) })
}

func (f field) atMost(n int) field {
	return f.with(func(v string) string { return complainIf(atoi(v) > n, "value must have a maximum value of %d", n) })
}

func (f field) maxLength(n int) field {
	return f.with(func(v string) string {
		return complainIf(utf8.RuneCountInString(v) > n, "value may only be %d characters long", n)
	})
}

func (f field) format(pattern, complaint string) field {
	re := regexp.MustCompile(pattern)
	return f.with(func(v string) string { return complainIf(!re.MatchString(v), "invalid format - %s", complaint) })
}

func (f field) matching(pattern string) field {
	re := regexp.MustCompile(pattern)
	return f.with(func(v string) string { return complainIf(!re.MatchString(v), "value does not match the regex pattern") })
}

func oneOf(values ...string) field {
	return text.with(func(v string) string {
		return complainIf(!slices.Contains(values, v), "value '%s' does not have a value in the enumeration '%s'", v, strings.Join(values, ", "))
	})
}

func (f field) complaint(values []string) string {
	if len(values) > 1 && f.kind != array.kind {
		return fmt.Sprintf("type check ('%s') failed - got ARRAY", f.kind)
	}
	for _, r := range f.rules {
		if complaint := r(values[0]); complaint != "" {
			return complaint
		}
	}
	return ""
}

func (s schema) and(more schema) schema {
	both := schema{}
	maps.Copy(both, s)
	maps.Copy(both, more)
	return both
}

func (s schema) check(given args) error {
	complaints := object{}
	for name, f := range s {
		if f.required && !given.has(name) {
			complaints[name] = "property is missing and it is not optional"
		}
	}
	for name, values := range given {
		if f, known := s[name]; known {
			complaints.setIf(name, f.complaint(values))
		} else {
			complaints[name] = "property is not defined in schema and the schema does not allow additional properties"
		}
	}
	if len(complaints) > 0 {
		return badParams(complaints)
	}
	return nil
}
