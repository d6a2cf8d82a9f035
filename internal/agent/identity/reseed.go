package identity

import (
	"debug/elf"
	"encoding/binary"
)

// reseedCode is exit(ioctl(0, RNDRESEEDCRNG)). Without that call, what is written to /dev/urandom reaches the
// kernel's generator up to a minute later. No shell can make it, and a guest may have nothing else.
var reseedCode = [...]byte{
	0xb8, 0x10, 0x00, 0x00, 0x00, // mov eax, 16 (ioctl)
	0x31, 0xff, // xor edi, edi
	0xbe, 0x07, 0x52, 0x00, 0x00, // mov esi, 0x5207 (RNDRESEEDCRNG)
	0x0f, 0x05, // syscall
	0x89, 0xc7, // mov edi, eax
	0xb8, 0x3c, 0x00, 0x00, 0x00, // mov eax, 60 (exit)
	0x0f, 0x05, // syscall
}

// reseedProgram wraps reseedCode as an executable for Linux on x86-64.
func reseedProgram() []byte {
	const (
		base                     = 0x400000
		headerSize, segmentsSize = 64, 56
		size                     = headerSize + segmentsSize + uint64(len(reseedCode))
	)
	header := elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
		Entry: base + headerSize + segmentsSize, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentsSize, Phnum: 1,
	}
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: 4096}
	program, _ := binary.Append(nil, binary.LittleEndian, header) // both have a fixed size
	program, _ = binary.Append(program, binary.LittleEndian, segment)
	return append(program, reseedCode[:]...)
}
