package sim

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The forms that Proxmox gives to values: numbers, lists, property strings and sizes.

// atoi returns zero for what is not a number.
func atoi(s string) int {
	n, _ := strconv.Atoi(s)
	return n
}

func splitList(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return strings.ContainsRune(",; \t\n", r) })
}

// property reads a key of a string such as "virtio=AA:BB,bridge=vmbr0". The key "" is the value that has none.
func property(value, key string) string {
	for part := range strings.SplitSeq(value, ",") {
		if k, v, named := strings.Cut(part, "="); named && k == key {
			return v
		} else if !named && key == "" {
			return part
		}
	}
	return ""
}

// withProperty sets a key of such a string.
func withProperty(value, key, to string) string {
	parts := slices.DeleteFunc(strings.Split(value, ","), func(p string) bool { return strings.HasPrefix(p, key+"=") })
	return strings.Join(append(parts, key+"="+to), ",")
}

const sizeUnits = "KMGT"

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?)([` + sizeUnits + `]?)$`)

// parseSize returns zero for what is not a size.
func parseSize(s string) int64 {
	match := sizeForm.FindStringSubmatch(s)
	if match == nil {
		return 0
	}
	n, _ := strconv.ParseFloat(match[1], 64)
	if unit := match[2]; unit != "" {
		n *= float64(int64(1) << (10 * (1 + strings.Index(sizeUnits, unit))))
	}
	return int64(min(n, 1<<60))
}

func formatSize(n int64) string {
	unit := ""
	for _, next := range sizeUnits {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, string(next)
	}
	return strconv.FormatInt(n, 10) + unit
}
