package agent

import (
	"net/netip"
	"regexp"
	"strings"
)

const maxHosts = 8192

var notInLabel = regexp.MustCompile(`[^a-z0-9-]`)

// domainOf is empty for a VPC without DNS. It is the same on every host.
func domainOf(r *record[vpcSpec]) string {
	if !r.Spec.DNS {
		return ""
	}
	return strings.TrimRight(notInLabel.ReplaceAllString(strings.ToLower(r.Name), "-"), "-") + ".internal"
}

func parseHosts(texts map[string]string) (hosts map[string]netip.Addr, err error) {
	if len(texts) > maxHosts {
		return nil, invalid("hosts has %d entries, and the limit is %d", len(texts), maxHosts)
	}
	hosts = map[string]netip.Addr{}
	for name, text := range texts {
		if !validName.MatchString(name) || strings.Contains(name+".", "..") {
			return nil, invalid("hosts: %.80q is not a host name of at most 63 letters, digits, dots, dashes and underscores", name)
		}
		if hosts[name], err = parseIPv4("hosts."+name, text); err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

func hostTexts(hosts map[string]netip.Addr) map[string]string {
	texts := map[string]string{}
	for name, ip := range hosts {
		texts[name] = ip.String()
	}
	return texts
}
