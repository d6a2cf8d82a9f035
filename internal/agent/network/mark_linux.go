package network

import (
	"os"

	"github.com/vishvananda/netlink"

	"drover/internal/host/netns"
)

// Every namespace's lo has index 1.
const loopbackIndex = 1

func newMarked(mark string) (*os.File, error) {
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}
	if err := netns.Do(ns, func() error { return netlink.LinkSetAlias(lo, mark) }); err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}

func markOf(ns *os.File) (mark string, err error) {
	err = netns.Do(ns, func() error {
		lo, err := netlink.LinkByIndex(loopbackIndex)
		if err == nil {
			mark = lo.Attrs().Alias
		}
		return err
	})
	return mark, err
}

// openMarked opens a process's namespace, or returns nil if the process is gone.
func openMarked(path string) (*os.File, string) {
	ns, err := os.Open(path)
	if err != nil {
		return nil, ""
	}
	mark, _ := markOf(ns) // one that we may not enter is not ours
	return ns, mark
}

// inhabitedNamespaces keeps paths, not files, so as not to keep other people's namespaces alive.
func inhabitedNamespaces() map[string][]string {
	byMark := map[string][]string{}
	for _, paths := range netns.OfProcesses() {
		for _, path := range paths {
			if ns, mark := openMarked(path); ns != nil {
				ns.Close()
				byMark[mark] = append(byMark[mark], paths...)
				break
			}
		}
	}
	return byMark
}
