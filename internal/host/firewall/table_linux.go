package firewall

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
)

// Table is everything that one nftables table should hold. Keep what changes often in Sets: their members are
// updated in place, whereas any other difference replaces the table. A table with no chains should not exist.
type Table struct {
	Family nftables.TableFamily
	Name   string
	Sets   []Set
	Chains []Chain
}

// Chain is a list of rules. One with a Hook drops what no rule accepts, so that emptying it lets nothing through.
type Chain struct {
	Name     string
	Hook     *nftables.ChainHook
	Priority nftables.ChainPriority
	// Open makes it accept instead, for a hook that others' packets cross too.
	Open bool
	// NAT makes it a chain that translates addresses, and sees only the first packet of a connection.
	NAT   bool
	Rules []Rule
}

// Set holds keys made by Key.
type Set struct {
	Name    string
	Fields  []Field
	Members []string
	// Meter makes it a set that the kernel fills, for Faster. Its members are no drift.
	Meter bool
}

// Key joins one value for each of a set's fields.
func Key(values ...[]byte) string {
	var key []byte
	for _, value := range values {
		key = append(key, value...)
		key = append(key, make([]byte, -len(value)&3)...)
	}
	return string(key)
}

func (t Table) header() *nftables.Table { return &nftables.Table{Family: t.Family, Name: t.Name} }

func (c Chain) header(table *nftables.Table) *nftables.Chain {
	chain := &nftables.Chain{Table: table, Name: c.Name}
	if c.Hook != nil {
		chain.Type, chain.Hooknum, chain.Priority = nftables.ChainTypeFilter, c.Hook, &c.Priority
		chain.Policy = new(nftables.ChainPolicyDrop)
	}
	if c.Open {
		chain.Policy = new(nftables.ChainPolicyAccept)
	}
	if c.NAT {
		chain.Type = nftables.ChainTypeNAT
	}
	return chain
}

func (t Table) setHeader(i int) *nftables.Set {
	set := t.Sets[i]
	var kinds []nftables.SetDatatype
	for _, field := range set.Fields {
		kinds = append(kinds, field.kind)
	}
	// Left without an ID, the library takes one from an unguarded global.
	header := &nftables.Set{
		Table: t.header(), ID: uint32(i + 1), Name: set.Name, KeyType: nftables.MustConcatSetType(kinds...),
		Dynamic: set.Meter, HasTimeout: set.Meter,
	}
	if slices.Equal(kinds, []nftables.SetDatatype{nftables.TypeIFName}) {
		header.KeyByteOrder = binaryutil.NativeEndian // or nft lists each name as ""
	}
	return header
}
