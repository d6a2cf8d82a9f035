package firewall

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"drover/internal/host/netns"
)

const (
	// A transaction is one datagram, so it must fit the socket's buffer.
	socketBuffer = 8 << 20
	// A list of keys is one netlink attribute, of at most 64 KiB.
	keysPerMessage = 512
)

// Ensure makes the table in ns match want, atomically. It writes nothing if it already does.
func Ensure(ns *os.File, want Table) error {
	conn, err := dial(ns)
	if err != nil {
		return err
	}
	drift, err := compare(conn, want)
	if err != nil || drift.None() {
		return errors.Join(err, conn.CloseLasting())
	}
	// After a write, closing waits for an RCU grace period: many times longer than the write took.
	defer func() { go conn.CloseLasting() }() //nolint:errcheck // the outcome is known by then
	if drift.Layout != "" {
		err = replace(conn, want)
	} else {
		err = update(conn, want, drift)
	}
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("writing nftables table %s: %w", want.Name, err)
	}
	return nil
}

func dial(ns *os.File) (conn *nftables.Conn, err error) {
	enlarge := func(c *netlink.Conn) error {
		return errors.Join(c.SetWriteBuffer(socketBuffer), c.SetReadBuffer(socketBuffer))
	}
	err = netns.Do(ns, func() error {
		conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(enlarge))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("connecting to nftables: %w", err)
	}
	return conn, nil
}

func replace(conn *nftables.Conn, want Table) error {
	table := want.header()
	tables, err := conn.ListTablesOfFamily(want.Family)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == want.Name }) {
		conn.DelTable(table)
	}
	if len(want.Chains) == 0 {
		return nil
	}
	conn.AddTable(table)
	for i, set := range want.Sets {
		if err := conn.AddSet(want.setHeader(i), nil); err != nil {
			return err
		}
		if err := send(conn.SetAddElements, want.setHeader(i), set.Members); err != nil {
			return err
		}
	}
	for _, chain := range want.Chains {
		conn.AddChain(chain.header(table))
	}
	for _, chain := range want.Chains {
		for _, rule := range chain.Rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain.header(table), Exprs: rule})
		}
	}
	return nil
}

func update(conn *nftables.Conn, want Table, drift Drift) (err error) {
	for i, set := range want.Sets {
		err = errors.Join(err,
			send(conn.SetDeleteElements, want.setHeader(i), drift.Extra[set.Name]),
			send(conn.SetAddElements, want.setHeader(i), drift.Missing[set.Name]))
	}
	return err
}

func send(queue func(*nftables.Set, []nftables.SetElement) error, set *nftables.Set, keys []string) error {
	for chunk := range slices.Chunk(keys, keysPerMessage) {
		elements := make([]nftables.SetElement, len(chunk))
		for i, key := range chunk {
			elements[i].Key = []byte(key)
		}
		if err := queue(set, elements); err != nil {
			return err
		}
	}
	return nil
}
