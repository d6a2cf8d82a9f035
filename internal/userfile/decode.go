package userfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Decode reads a YAML or JSON file into the value that target points to, by its yaml tags.
// What the file leaves out keeps its value. Errors give the file, the line and, where there is one, the likely fix.
func Decode(path string, target any) error {
	text, err := ReadText(path)
	if err != nil {
		return err
	}
	if err := decode(text, target); err != nil {
		err = cmp.Or(findStray(text), err)
		var place *placedError
		if errors.As(err, &place) {
			return fmt.Errorf("%s:%w", path, err)
		}
		return fmt.Errorf("%s: %s", path, strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return nil
}

// strays come with pasted text, and the YAML parser's complaints about them do not name them.
var strays = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^ *(```)"), "this is a Markdown fence; remove it, and the one that closes it"},
	{regexp.MustCompile(`(?m)^\s*(//|/\*)`), "this is not a comment in YAML or JSON; begin the line with #"},
	{regexp.MustCompile(`(?m)^(?:[ -]*|[ -]*"?[\w.-]+"?:)(\x{a0})`), "this is a no-break space; type a plain one"},
	{regexp.MustCompile(`(?m)^ *(\t)\s*(?:- |[\w.-]+:)`), "this line is indented with a tab; use spaces"},
}

// findStray is for a text that could not be read, and returns nil if it has no likelier cause to offer.
func findStray(text string) error {
	for _, stray := range strays {
		if match := stray.pattern.FindStringSubmatchIndex(text); match != nil {
			before := text[:match[2]]
			return &placedError{1 + strings.Count(before, "\n"), len(before) - strings.LastIndex(before, "\n"), stray.advice}
		}
	}
	return nil
}

func decode(text string, target any) error {
	parse := parseYAML
	if json.Valid([]byte(text)) {
		parse = parseJSON
	}
	root, err := parse(text)
	if err != nil || root == nil {
		return err
	}
	if err := (checked{}).conform(root, reflect.TypeOf(target), "the file"); err != nil {
		return err
	}
	return root.Decode(target)
}

// parseYAML returns nil for a text with no document.
func parseYAML(text string) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case root == nil:
			root = document.Content[0]
		case !isNull(document.Content[0]):
			return nil, errorAt(document.Content[0], "a second document begins here; keep one to a file")
		}
	}
}

type placedError struct {
	line, column int
	problem      string
}

func (e *placedError) Error() string { return fmt.Sprintf("%d:%d: %s", e.line, e.column, e.problem) }

func errorAt(node *yaml.Node, format string, args ...any) error {
	return &placedError{node.Line, node.Column, fmt.Sprintf(format, args...)}
}
