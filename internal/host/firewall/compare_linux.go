package firewall

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Drift is how the kernel's table differs from its description.
type Drift struct {
	// Layout names the first difference in anything but the members of sets. If there is one, the rest is empty.
	Layout string
	// Missing and Extra are keys, by the name of their set.
	Missing, Extra map[string][]string
}

// None reports whether the table is as described.
func (d Drift) None() bool { return d.Layout == "" && len(d.Missing)+len(d.Extra) == 0 }

// Compare reads the table in ns and changes nothing.
func Compare(ns *os.File, want Table) (Drift, error) {
	conn, err := dial(ns)
	if err != nil {
		return Drift{}, err
	}
	defer conn.CloseLasting() //nolint:errcheck // nothing was written
	return compare(conn, want)
}

// ForwardDrops names the chains in ns that drop forwarded IPv4 by default. It cannot see iptables-legacy.
func ForwardDrops(ns *os.File) ([]string, error) {
	conn, err := dial(ns)
	if err != nil {
		return nil, err
	}
	defer conn.CloseLasting() //nolint:errcheck // nothing was written
	chains, err := conn.ListChains()
	var names []string
	for _, c := range chains {
		family := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyINet: "inet"}[c.Table.Family]
		if family != "" && c.Hooknum != nil && *c.Hooknum == *nftables.ChainHookForward && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
			names = append(names, family+" "+c.Table.Name+" "+c.Name)
		}
	}
	return names, err
}

func compare(conn *nftables.Conn, want Table) (Drift, error) {
	layout, err := compareLayout(conn, want)
	if err != nil {
		return Drift{}, fmt.Errorf("reading nftables table %s: %w", want.Name, err)
	}
	if layout != "" {
		return Drift{Layout: layout}, nil
	}
	drift := Drift{Missing: map[string][]string{}, Extra: map[string][]string{}}
	for i, set := range want.Sets {
		if set.Meter {
			continue
		}
		elements, err := conn.GetSetElements(want.setHeader(i))
		if err != nil {
			return Drift{}, fmt.Errorf("reading nftables set %s: %w", set.Name, err)
		}
		var have []string
		for _, element := range elements {
			have = append(have, string(element.Key))
		}
		if keys := without(set.Members, have); keys != nil {
			drift.Missing[set.Name] = keys
		}
		if keys := without(have, set.Members); keys != nil {
			drift.Extra[set.Name] = keys
		}
	}
	return drift, nil
}

func compareLayout(conn *nftables.Conn, want Table) (string, error) {
	tables, err := conn.ListTablesOfFamily(want.Family)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(tables, func(t *nftables.Table) bool { return t.Name == want.Name })
	switch wanted := len(want.Chains) > 0; {
	case i < 0 && !wanted:
		return "", nil
	case i < 0:
		return "table " + want.Name + " is missing", nil
	case !wanted:
		return "table " + want.Name + " is no longer needed", nil
	case tables[i].Flags != 0:
		return "table " + want.Name + " is dormant", nil
	}
	sets, err := conn.GetSets(want.header())
	if err != nil {
		return "", err
	}
	if !slices.EqualFunc(sets, want.Sets, func(a *nftables.Set, b Set) bool { return a.Name == b.Name }) {
		return "sets were added or removed", nil
	}
	return compareChains(conn, want)
}

func compareChains(conn *nftables.Conn, want Table) (string, error) {
	chains, err := conn.ListChainsOfTableFamily(want.Family)
	if err != nil {
		return "", err
	}
	chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != want.Name })
	if len(chains) != len(want.Chains) {
		return "chains were added or removed", nil
	}
	for i, chain := range want.Chains {
		have := chains[i]
		if !reflect.DeepEqual(have, chain.header(have.Table)) {
			return "chain " + chain.Name + " was altered", nil
		}
		rules, err := conn.GetRules(want.header(), have)
		// The library cannot decode every rule that nft can write. Such a rule is not ours.
		if err != nil || !slices.EqualFunc(rules, chain.Rules, sameRule) {
			return "rules of chain " + chain.Name + " differ", nil
		}
	}
	return "", nil
}

func sameRule(have *nftables.Rule, want Rule) bool {
	return slices.EqualFunc(have.Exprs, want, func(a, b expr.Any) bool {
		x, errX := expr.Marshal(byte(have.Table.Family), a)
		y, errY := expr.Marshal(byte(have.Table.Family), b)
		return errX == nil && errY == nil && bytes.Equal(x, y)
	})
}

// without returns the keys that are not in others, once each.
func without(keys, others []string) []string {
	seen := make(map[string]bool, len(others))
	for _, key := range others {
		seen[key] = true
	}
	var rest []string
	for _, key := range keys {
		if !seen[key] {
			seen[key] = true
			rest = append(rest, key)
		}
	}
	return rest
}
