package cloud

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// unreported are fields that the agent never shows again.
var unreported = []string{"metadata", "warm", "iface_type"}

func uncompared(wanted document) []string {
	return slices.DeleteFunc(slices.Clone(unreported), func(key string) bool { return wanted[key] == nil })
}

// difference is a field that the file states, and that the agent has otherwise.
type difference struct {
	Field      string `json:"field"`
	Live       any    `json:"live"`
	Wanted     any    `json:"wanted"`
	Changeable bool   `json:"changeable"`
}

func (d difference) String() string {
	live, _ := json.Marshal(d.Live) // both came from JSON
	wanted, _ := json.Marshal(d.Wanted)
	if d.Live == nil {
		live = []byte("unset")
	}
	text := fmt.Sprintf("%s: %s -> %s", d.Field, live, wanted)
	if !d.Changeable {
		text += " (cannot be changed in place)"
	}
	return text
}

// compare looks only at what is wanted. A changeable field is compared whole, because a change replaces it whole.
func compare(prefix string, wanted, live document, changeable []string) (found []difference) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		want, have := wanted[key], live[key]
		wantedItems, _ := want.([]any)
		liveItems, _ := have.([]any)
		inPlace := slices.Contains(changeable, key)
		switch {
		case slices.Contains(unreported, key), same(key, want, have):
		case want == "" || want == 0.0: // asks for the default
		case key == "source" && wanted["sha256"] != nil && wanted["sha256"] != "": // the content decides, and a URL is shown without its secrets
		case !inPlace && len(wantedItems) == len(liveItems) && len(wantedItems) > 0 && isDocument(wantedItems[0]):
			for i := range wantedItems {
				wantedItem, _ := wantedItems[i].(document)
				liveItem, _ := liveItems[i].(document)
				found = append(found, compare(fmt.Sprintf("%s%s[%d].", prefix, key, i), wantedItem, liveItem, changeable)...)
			}
		default:
			found = append(found, difference{prefix + key, have, want, inPlace})
		}
	}
	return found
}

func isDocument(value any) bool {
	_, ok := value.(document)
	return ok
}

func same(key string, want, have any) bool {
	if key == "mac" || key == "sha256" {
		return strings.EqualFold(strings.TrimPrefix(fmt.Sprint(want), "sha256:"), fmt.Sprint(have))
	}
	if key == "peers" { // the agent sorts them
		return slices.Equal(asSet(want), asSet(have))
	}
	return isEmpty(want) && isEmpty(have) || reflect.DeepEqual(want, have)
}

func asSet(list any) []string {
	texts, _ := convert[[]string](list) // both schemas have strings here
	slices.Sort(texts)
	return slices.Compact(texts)
}

// isEmpty is true of what the agent leaves out of a reply.
func isEmpty(value any) bool {
	items, isList := value.([]any)
	fields, isMap := value.(document)
	return value == nil || value == false || isList && len(items) == 0 || isMap && len(fields) == 0
}
