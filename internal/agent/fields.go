package agent

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// Names become file names, host names and namespace names.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

func checkName(name string) error {
	if name == "" {
		return invalid("name is required")
	}
	if !validName.MatchString(name) {
		return invalid("name %.80q must be at most 63 letters, digits, dots, dashes and underscores, and begin with a letter or digit", name)
	}
	return nil
}

// reserved are the ranges that no guest can hold. The metadata service lives in the third.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("224.0.0.0/3"),
}

func parseCIDR(field, text string) (netip.Prefix, error) {
	cidr, err := netip.ParsePrefix(strings.TrimSpace(text))
	switch {
	case text == "":
		return cidr, invalid("%s is required", field)
	case err != nil || !cidr.Addr().Is4():
		return cidr, invalid("%s %.80q is not an IPv4 range such as 10.20.0.0/16", field, text)
	case cidr != cidr.Masked():
		return cidr, invalid("%s %s has host bits set; did you mean %s?", field, cidr, cidr.Masked())
	}
	return cidr, nil
}

// parseGuestCIDR is parseCIDR for a range that guests will hold.
func parseGuestCIDR(field, text string) (netip.Prefix, error) {
	cidr, err := parseCIDR(field, text)
	if err != nil {
		return cidr, err
	}
	for _, r := range reserved {
		if cidr.Overlaps(r) {
			return cidr, invalid("%s %s overlaps the reserved range %s", field, cidr, r)
		}
	}
	return cidr, nil
}

func parseIPv4(field, text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !ip.Is4() {
		return ip, invalid("%s %.80q is not an IPv4 address", field, text)
	}
	return ip, nil
}

// parseHostIn returns an address that a host in the range can have.
func parseHostIn(field, text string, cidr netip.Prefix) (netip.Addr, error) {
	ip, err := parseIPv4(field, text)
	if err == nil && !isHostIn(ip, cidr) {
		err = unusable("%s %s is not a host address in %s", field, ip, cidr)
	}
	return ip, err
}

func isHostIn(ip netip.Addr, cidr netip.Prefix) bool {
	return cidr.Contains(ip) && ip != cidr.Addr() && cidr.Contains(ip.Next())
}

// parseAll parses a list of at most limit items.
func parseAll[T any](field string, texts []string, limit int, parse func(field, text string) (T, error)) ([]T, error) {
	if len(texts) > limit {
		return nil, invalid("%s has %d entries, and the limit is %d", field, len(texts), limit)
	}
	var values []T
	for i, text := range texts {
		value, err := parse(fmt.Sprintf("%s[%d]", field, i), text)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func texts[T fmt.Stringer](values []T) []string {
	var texts []string
	for _, value := range values {
		texts = append(texts, value.String())
	}
	return texts
}
