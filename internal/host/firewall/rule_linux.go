package firewall

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rule is a rule, or a part of one.
type Rule []expr.Any

// When joins conditions and actions into a rule.
func When(parts ...Rule) Rule { return slices.Concat(parts...) }

// Field is something in or about a packet. Test the protocol before a field of that protocol.
type Field struct {
	kind   nftables.SetDatatype
	meta   expr.MetaKey
	base   expr.PayloadBase
	offset uint32
	size   uint32 // zero for meta fields
	mask   []byte
}

var (
	InLink  = Field{kind: nftables.TypeIFName, meta: expr.MetaKeyIIFNAME}
	OutLink = Field{kind: nftables.TypeIFName, meta: expr.MetaKeyOIFNAME}

	DestinationMAC = header(nftables.TypeEtherAddr, expr.PayloadBaseLLHeader, 0, 6)
	SourceMAC      = header(nftables.TypeEtherAddr, expr.PayloadBaseLLHeader, 6, 6)
	SourceIP       = header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 12, 4)
	DestinationIP  = header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 16, 4)

	ARPSenderMAC = header(nftables.TypeEtherAddr, expr.PayloadBaseNetworkHeader, 8, 6)
	ARPSenderIP  = header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 14, 4)
	ARPTargetIP  = header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 24, 4)

	SourcePort      = header(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 0, 2)
	DestinationPort = header(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 2, 2)
	DHCPClientMAC   = header(nftables.TypeEtherAddr, expr.PayloadBaseTransportHeader, 36, 6)

	// Unlike `meta protocol`, this sees a VLAN tag rather than what it wraps.
	etherType      = header(nftables.TypeEtherType, expr.PayloadBaseLLHeader, 12, 2)
	arpFormat      = header(nftables.TypeInteger, expr.PayloadBaseNetworkHeader, 0, 6)
	transport      = Field{kind: nftables.TypeInetProto, meta: expr.MetaKeyL4PROTO}
	fragmentOffset = Field{base: expr.PayloadBaseNetworkHeader, offset: 6, size: 2, mask: []byte{0x1f, 0xff}}
)

var (
	IPv4 = etherType.Is(bigEndian(unix.ETH_P_IP))
	// ARP matches only ARP for IPv4 over Ethernet, where the ARP fields lie as above.
	ARP = When(etherType.Is(bigEndian(unix.ETH_P_ARP)), arpFormat.Is([]byte{0, 1, 8, 0, 6, 4}))

	// LaterFragment matches each piece of a split IPv4 packet but the first.
	LaterFragment = fragmentOffset.isNot([]byte{0, 0})

	Return = Rule{&expr.Verdict{Kind: expr.VerdictReturn}}
	Accept = Rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	Drop   = Rule{&expr.Verdict{Kind: expr.VerdictDrop}}
)

// Goto continues in another chain and does not come back.
func Goto(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// Jump visits another chain, and comes back unless that gives a verdict.
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Protocol matches an IP protocol by its number.
func Protocol(number uint8) Rule { return transport.Is([]byte{number}) }

// UDPFrom matches UDP by its source port.
func UDPFrom(port uint16) Rule {
	return When(Protocol(unix.IPPROTO_UDP), SourcePort.Is(bigEndian(port)))
}

// UDPTo matches UDP by its destination port.
func UDPTo(port uint16) Rule {
	return When(Protocol(unix.IPPROTO_UDP), DestinationPort.Is(bigEndian(port)))
}

// TCPTo matches TCP by its destination port.
func TCPTo(port uint16) Rule {
	return When(Protocol(unix.IPPROTO_TCP), DestinationPort.Is(bigEndian(port)))
}

// LinkName is a whole name as a value of InLink or OutLink.
func LinkName(name string) []byte {
	value := make([]byte, unix.IFNAMSIZ)
	copy(value, name)
	return value
}

// Is matches when the field starts with value.
func (f Field) Is(value []byte) Rule {
	return append(f.load(1), &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value})
}

func (f Field) isNot(value []byte) Rule {
	return append(f.load(1), &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: value})
}

// Within matches an address field against a range.
func (f Field) Within(cidr netip.Prefix) Rule {
	return f.Prefix(cidr.Bits()).Is(cidr.Masked().Addr().AsSlice())
}

// Between matches a port field against a range that includes both ends.
func (f Field) Between(first, last uint16) Rule {
	if first == last {
		return f.Is(bigEndian(first))
	}
	return append(f.load(1), &expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: bigEndian(first), ToData: bigEndian(last)})
}

// Prefix is the field with all but its first bits cleared.
func (f Field) Prefix(bits int) Field {
	f.mask = net.CIDRMask(bits, 128)[:f.size]
	return f
}

// Rewrite overwrites a header field that no checksum covers.
func (f Field) Rewrite(value []byte) Rule {
	return Rule{
		&expr.Immediate{Register: 1, Data: value},
		&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: f.base, Offset: f.offset, Len: f.size},
	}
}

// In matches when the fields, taken together, are a member of the set.
func In(set string, fields ...Field) Rule { return lookup(set, false, fields) }

// NotIn is the opposite of In.
func NotIn(set string, fields ...Field) Rule { return lookup(set, true, fields) }

// Faster matches the packets by which one value of the field exceeds a rate. The meter forgets a value after a quiet minute.
func (f Field) Faster(meter string, perSecond uint64, burst uint32) Rule {
	limit := &expr.Limit{Type: expr.LimitTypePkts, Over: true, Rate: perSecond, Unit: expr.LimitTimeSecond, Burst: burst}
	return append(f.load(1), &expr.Dynset{
		SrcRegKey: 1, SetName: meter, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: time.Minute, Exprs: []expr.Any{limit},
	})
}

func lookup(set string, invert bool, fields []Field) Rule {
	var rule Rule
	var words uint32
	for _, field := range fields {
		rule = append(rule, field.load(register(words))...)
		words += (field.kind.Bytes + 3) / 4
	}
	return append(rule, &expr.Lookup{SourceRegister: 1, SetName: set, Invert: invert})
}

// register names the register at an offset as the kernel does when it lists rules, so that they compare equal.
func register(words uint32) uint32 {
	if words%4 == 0 {
		return unix.NFT_REG_1 + words/4
	}
	return unix.NFT_REG32_00 + words
}

func (f Field) load(register uint32) Rule {
	if f.size == 0 {
		return Rule{&expr.Meta{Key: f.meta, Register: register}}
	}
	rule := Rule{&expr.Payload{DestRegister: register, Base: f.base, Offset: f.offset, Len: f.size}}
	if f.mask != nil {
		rule = append(rule, &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: f.size, Mask: f.mask, Xor: make([]byte, f.size)})
	}
	return rule
}

func header(kind nftables.SetDatatype, base expr.PayloadBase, offset, size uint32) Field {
	return Field{kind: kind, base: base, offset: offset, size: size}
}

func bigEndian(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }
