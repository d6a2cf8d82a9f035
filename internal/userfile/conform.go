package userfile

import (
	"encoding"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

var (
	// A leading zero would be octal to YAML.
	wholeNumber = regexp.MustCompile(`^[-+]?(0|[1-9][0-9]{0,17})(\.0*)?$`)
	booleans    = map[string]string{"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}
	// remark matches the keys that people use for comments in JSON and for anchors in YAML.
	remark = regexp.MustCompile(`^(_|x-|//|\$schema$|comment$)`)
)

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// checked keeps aliases from making the work endless.
type checked map[use]bool

type use struct {
	anchor *yaml.Node
	as     reflect.Type
}

// conform checks a node against the type it will be decoded into, and rewrites spellings that can mean only one thing.
func (c checked) conform(node *yaml.Node, t reflect.Type, name string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if node.Kind == yaml.AliasNode {
		if node = node.Alias; c[use{node, t}] {
			return nil
		}
		c[use{node, t}] = true
	}
	if isNull(node) {
		return nil
	}
	if node.ShortTag() == "!!binary" {
		return errorAt(node, "%s must be text, not !!binary", name)
	}
	parser, parses := reflect.New(t).Interface().(encoding.TextUnmarshaler)
	switch kind := t.Kind(); {
	case !parses && (kind == reflect.Struct || kind == reflect.Map):
		if node.Kind != yaml.MappingNode {
			return errorAt(node, "%s must be keys with values", name)
		}
		return c.conformMapping(node, t)
	case !parses && kind == reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			return errorAt(node, "%s must be a list, as in [a, b]", name)
		}
		for _, item := range node.Content {
			if err := c.conform(item, t.Elem(), "each item of "+name); err != nil {
				return err
			}
		}
		return nil
	case node.Kind != yaml.ScalarNode:
		return errorAt(node, "%s must be a single value", name)
	case parses:
		node.Value = strings.TrimSpace(node.Value)
		if err := parser.UnmarshalText([]byte(node.Value)); err != nil {
			return errorAt(node, "%s: %v", name, err)
		}
		return nil
	}
	return conformScalar(node, t, name)
}

func conformScalar(node *yaml.Node, t reflect.Type, name string) error {
	value := strings.TrimSpace(node.Value)
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Duration]():
		if _, err := time.ParseDuration(value); err != nil {
			return errorAt(node, "%s must be a duration with its unit, such as 90s", name)
		}
		node.Tag, node.Value = "!!str", value
	case zero.CanInt() || zero.CanUint():
		if !wholeNumber.MatchString(value) {
			return errorAt(node, "%s must be a whole number with no unit and no leading zero, not %q", name, value)
		}
		node.Tag, node.Style = "!!int", 0
		node.Value, _, _ = strings.Cut(value, ".")
	case t.Kind() == reflect.Bool:
		word, known := booleans[strings.ToLower(value)]
		if !known {
			return errorAt(node, "%s must be true or false, not %q", name, value)
		}
		node.Tag, node.Style, node.Value = "!!bool", 0, word
	}
	return nil
}

func (c checked) conformMapping(node *yaml.Node, t reflect.Type) error {
	var fields map[string]reflect.Type
	if t.Kind() == reflect.Struct {
		fields = fieldsOf(t)
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if key.ShortTag() == "!!merge" {
			merged := t
			if value.Kind == yaml.SequenceNode {
				merged = reflect.SliceOf(t)
			}
			if err := c.conform(value, merged, "<<"); err != nil {
				return err
			}
			continue
		}
		if err := c.conform(key, reflect.TypeFor[string](), "a key"); err != nil {
			return err
		}
		var valueType reflect.Type
		if fields == nil {
			valueType = t.Elem()
		} else {
			written := key.Value
			key.Value = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(written)), "-", "_")
			if valueType = fields[key.Value]; valueType == nil {
				if remark.MatchString(strings.ToLower(written)) {
					continue
				}
				return errorAt(key, "unknown key %q; %s", written, Suggest(key.Value, slices.Collect(maps.Keys(fields))))
			}
		}
		if line, repeated := seen[key.Value]; repeated {
			return errorAt(key, "%q is already set on line %d; remove one", key.Value, line)
		}
		seen[key.Value] = key.Line
		if err := c.conform(value, valueType, key.Value); err != nil {
			return err
		}
	}
	return nil
}

func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if option == "inline" {
			maps.Copy(fields, fieldsOf(field.Type))
		} else if name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}
