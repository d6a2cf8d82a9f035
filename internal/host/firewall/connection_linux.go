package firewall

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	statusDNAT     = 1 << 5
	directionReply = 1
)

// These need the ip family: not every kernel tracks connections in the bridge family.
var (
	Invalid = tracked(expr.CtKeySTATE, expr.CtStateBitINVALID)
	// Related matches an ICMP error about a known connection.
	Related = tracked(expr.CtKeySTATE, expr.CtStateBitRELATED)
	// Reply matches what travels against the direction in which its connection was opened.
	Reply = Rule{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{directionReply}}}
	// Redirected matches both directions of a connection whose destination was translated.
	Redirected = tracked(expr.CtKeySTATUS, statusDNAT)
	// ToLocal matches a destination that is one of the namespace's own addresses.
	ToLocal = Rule{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, &expr.Cmp{Register: 1, Data: native(unix.RTN_LOCAL)}}

	Masquerade = Rule{&expr.Masq{}}
)

func tracked(key expr.CtKey, bit uint32) Rule {
	return Rule{
		&expr.Ct{Key: key, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: native(bit), Xor: native(0)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: native(0)},
	}
}

// SNAT gives a connection another source address.
func SNAT(to netip.Addr) Rule { return translate(expr.NATTypeSourceNAT, to, 0) }

// DNAT gives a connection another destination. Port 0 keeps the port.
func DNAT(to netip.Addr, port uint16) Rule { return translate(expr.NATTypeDestNAT, to, port) }

// translate spells out what the kernel would fill in, so that the rule reads back the same.
func translate(kind expr.NATType, to netip.Addr, port uint16) Rule {
	rule := Rule{&expr.Immediate{Register: 1, Data: to.AsSlice()}}
	nat := &expr.NAT{Type: kind, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegAddrMax: 1}
	if port != 0 {
		rule = append(rule, &expr.Immediate{Register: 2, Data: bigEndian(port)})
		nat.RegProtoMin, nat.RegProtoMax, nat.Specified = 2, 2, true
	}
	return append(rule, nat)
}

// SetMark labels a packet for later chains, of any family, in the same namespace.
func SetMark(mark uint32) Rule {
	return Rule{&expr.Immediate{Register: 1, Data: native(mark)}, &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}
}

// Marked matches what SetMark labelled.
func Marked(mark uint32) Rule { return Field{meta: expr.MetaKeyMARK}.Is(native(mark)) }

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }
