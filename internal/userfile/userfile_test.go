package userfile

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

type sample struct {
	Name   string            `yaml:"name"`
	Count  int               `yaml:"node_count"`
	On     bool              `yaml:"enabled"`
	Wait   time.Duration     `yaml:"wait"`
	Addr   netip.Addr        `yaml:"addr"`
	Tags   []string          `yaml:"tags"`
	Labels map[string]string `yaml:"labels"`
}

func load(t *testing.T, content string) (s sample, err error) {
	path := filepath.Join(t.TempDir(), "f.yml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return s, Decode(path, &s)
}

func TestEverySpellingGivesTheSameValue(t *testing.T) {
	const plain = "name: café\nnode_count: 4\nenabled: true\nlabels: {Tier: 1}\n"
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		encoded, err := unicode.UTF16(order, bom).NewEncoder().String(plain)
		require.NoError(t, err)
		return encoded
	}
	for name, content := range map[string]string{
		"plain":           plain,
		"BOM":             "\ufeff" + plain,
		"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16LE":        utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":        utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16 unmarked": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"JSON with tabs":  "{\n\t\"name\":\t\"caf\\u00e9\", \"_note\": 1,\n\t\"node_count\": 4.0, \"enabled\": true, \"labels\": {\"Tier\": \"1\"}}",
		"merged":          "x-a: &a {Name: café}\nx-b: &b {enabled: yes}\n<<: [*a, *b]\nnode_count: 4\nlabels: {Tier: 1}",
		"loose":           "---\nName: café  \nNode-Count: '4'\nENABLED: Yes\nlabels: {Tier: 1}\n---\n",
	} {
		got, err := load(t, content)
		require.NoError(t, err, name)
		require.Equal(t, sample{Name: "café", Count: 4, On: true, Labels: map[string]string{"Tier": "1"}}, got, name)
	}
}

func TestErrorsGiveThePlaceAndTheFix(t *testing.T) {
	for content, want := range map[string]string{
		"name: a\nnode_cuont: 1":                               `f.yml:2:1: unknown key "node_cuont"; did you mean "node_count"?`,
		"```yaml\nname: a\n```":                                "f.yml:1:1: this is a Markdown fence",
		"// note\n{\"name\": \"a\"}":                           "f.yml:1:1: this is not a comment",
		"name: a\nwait:\u00a05s":                               "f.yml:2:6: this is a no-break space",
		"labels:\n\ta: b":                                      "f.yml:2:1: this line is indented with a tab",
		"{\"name\": \"é\",\n \"tags\": [\"é\"], \"names\": 1}": `f.yml:2:17: unknown key "names"`,
		"x-common: &c {node_cuont: 1}\n<<: *c":                 `f.yml:1:15: unknown key "node_cuont"`,
		"&loop {<<: *loop}":                                    "contains itself",
		"labels: {a: !!binary /w==}":                           "f.yml:1:13: a must be text",
		"labels: {!!binary /w==: a}":                           "f.yml:1:10: a key must be text",
		"colour_scheme: red":                                   "known: addr, enabled, labels",
		"name: a\nNAME: b":                                     `f.yml:2:1: "name" is already set on line 1`,
		"node_count: 1.5":                                      "f.yml:1:13: node_count must be a whole number",
		"node_count: 010":                                      "no leading zero",
		"enabled: maybe":                                       "must be true or false",
		"wait: 5":                                              "with its unit",
		"addr: 10.0.0":                                         "f.yml:1:7: addr: ",
		"tags: a":                                              "tags must be a list",
		"name: [a]":                                            "name must be a single value",
		"- name: a":                                            "the file must be keys with values",
		"name: a\n---\nname: b":                                "f.yml:3:1: a second document",
		"name: a\nlabels: {a: b":                               "f.yml: line ",
		"\nname: caf\xe9":                                      "f.yml:2: this is not UTF-8",
		strings.Repeat("#", MaxBytes+1):                        "larger than the limit",
	} {
		_, err := load(t, content)
		require.ErrorContains(t, err, want)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("name: &a x\ntags: [*a]\nlabels: {<<: {a: b}}\nwait: 1s\naddr: ::1"))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		text, err := decodeText(raw)
		if err != nil {
			return
		}
		require.NotContains(t, text, "\r")
		if err := decode(text, new(sample)); err != nil {
			require.NotEmpty(t, err.Error())
		}
	})
}

func FuzzJSONMeansWhatItDoesElsewhere(f *testing.F) {
	f.Add(`{"example.com\/team"	:	"\ud83d\udc11 \u0085", "<<"` + "\n" + `: "null", "~": "1.10"}`)
	f.Fuzz(func(t *testing.T, text string) {
		var want, got map[string]string
		if json.Unmarshal([]byte(text), &want) != nil || len(want) == 0 {
			return
		}
		if err := decode(text, &got); err != nil {
			require.ErrorContains(t, err, "is already set")
			return
		}
		require.Equal(t, want, got)
	})
}
