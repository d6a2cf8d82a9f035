package cloud

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"drover/internal/cli"
	"drover/internal/userfile"
)

// document is a resource as JSON. For an entry of a topology file, it has exactly the fields that the file states.
type document = map[string]any

func nameOf(entry document) string {
	name, _ := entry["name"].(string)
	return name
}

// readTopology returns the entries of each section.
func readTopology(path string) (map[string][]document, error) {
	var sections []reflect.StructField
	for i, k := range kinds {
		key, request := k.section()
		sections = append(sections, optional(fmt.Sprint("Section", i), key, reflect.SliceOf(request)))
	}
	file := reflect.New(reflect.StructOf(sections)).Interface()
	if err := userfile.Decode(path, file); err != nil {
		return nil, cli.Errorf(cli.Usage, "%w", err)
	}
	topology, err := convert[map[string][]document](file)
	if err != nil {
		return nil, err
	}
	total := 0
	for key, entries := range topology {
		seen := map[string]bool{}
		for i, entry := range entries {
			name := nameOf(entry)
			if name == "" {
				return nil, cli.Errorf(cli.Usage, "%s: entry %d of %s has no name", path, i+1, key)
			}
			if seen[name] {
				return nil, cli.Errorf(cli.Usage, "%s: %s has %q twice", path, key, name)
			}
			seen[name] = true
			total++
		}
	}
	if total == 0 {
		return nil, cli.Errorf(cli.Usage, "%s describes nothing; drover apply --help has an example", path)
	}
	return topology, nil
}

// fileType derives the file's schema from one of the API's requests, so that the two cannot drift apart.
// Each field becomes a pointer, which tells "nat: false" from silence.
func fileType(t reflect.Type) reflect.Type {
	switch t.Kind() {
	case reflect.Pointer:
		return fileType(t.Elem())
	case reflect.Slice:
		return reflect.SliceOf(fileType(t.Elem()))
	case reflect.Struct:
		var fields []reflect.StructField
		for field := range t.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.Tag.Get("readOnly") == "" {
				fields = append(fields, optional(field.Name, key, field.Type))
			}
		}
		return reflect.StructOf(fields)
	}
	return t
}

func optional(name, key string, t reflect.Type) reflect.StructField {
	return reflect.StructField{Name: name, Type: reflect.PointerTo(fileType(t)), Tag: reflect.StructTag(fmt.Sprintf(`yaml:"%s" json:"%[1]s,omitempty"`, key))}
}

// convert goes by way of JSON.
func convert[To any](from any) (to To, err error) {
	encoded, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(encoded, &to)
	}
	return to, err
}
