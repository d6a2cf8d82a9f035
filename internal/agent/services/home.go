//go:build linux

package services

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"drover/internal/host/process"
)

// What a home holds.
const (
	pidFile     = "helper.pid"
	logFile     = "helper.log"
	agentSocket = "helper.sock"
	guestsDir   = "guests"
	subnetsDir  = "subnets"
	// ownerFile lies beside the operator's copy of a guest's documents, and names the VPC.
	ownerFile = "vpc"
)

// The endings of a subnet's files.
const (
	stateEnding  = ".state"
	confEnding   = ".conf"
	leasesEnding = ".leases"
	pidEnding    = ".pid"
	logEnding    = ".log"
)

var dnsmasqEndings = []string{confEnding, leasesEnding, pidEnding, logEnding}

// home is a helper's working directory. The helper can read guests/<vm>, and write only inside subnets/<instance>,
// which root therefore never reads. Each of those is made before anything of that name outside the home, and removed
// after it, so they also record what there is to clean up.
type home struct {
	manager *Manager
	vpc     string
	dir     string
	uid     uint32
}

func (m *Manager) homeOf(vpc VPC) home {
	return home{m, vpc.Name, filepath.Join(m.servicesDir(), vpc.Name+"-"+vpc.ID), process.UID("services/" + vpc.ID)}
}

func (h home) path(parts ...string) string { return filepath.Join(h.dir, filepath.Join(parts...)) }
func (h home) readable() access            { return access{0, int(h.uid), 0o640} }
func (h home) writable() access            { return access{int(h.uid), int(h.uid), 0o600} }

// furnish makes what the plan needs, and removes nothing that is in use.
func (h home) furnish(vpc VPC) error {
	err := os.MkdirAll(h.manager.dhcpDir(), 0o700)
	for _, dir := range []string{h.dir, h.path(guestsDir), h.path(subnetsDir)} {
		err = errors.Join(err, ensureDir(dir, h.readable()))
	}
	if err != nil {
		return err
	}
	for _, subnet := range vpc.Subnets {
		err = errors.Join(err, h.furnishSubnet(subnet.Instance))
	}
	for _, guest := range vpc.Guests {
		if failure := h.furnishGuest(guest); failure != nil {
			err = errors.Join(err, fmt.Errorf("vm %s: %w", guest.Name, failure))
		}
	}
	return err
}

func (h home) furnishSubnet(instance string) error {
	if err := ensureDir(h.path(subnetsDir, instance), h.writable()); err != nil {
		return err
	}
	err := ensureLink(h.link(instance, stateEnding))
	for _, ending := range dnsmasqEndings {
		if path, target := h.link(instance, ending); h.manager.dnsmasq != "" {
			err = errors.Join(err, ensureLink(path, target))
		} else {
			err = errors.Join(err, removeFile(path))
		}
	}
	return err
}

// link shows one of a subnet's files beside its control socket, where operators look for it.
func (h home) link(instance, ending string) (path, target string) {
	target, _ = filepath.Rel(h.manager.dhcpDir(), h.path(subnetsDir, instance, instance+ending)) // both lie under RunDir
	return filepath.Join(h.manager.dhcpDir(), instance+ending), target
}

// folder is a directory and the files that it should have.
type folder struct {
	dir   string
	who   access
	files map[string][]byte
}

// guestFolders are the helper's copy of a guest's documents, then the operator's.
func (h home) guestFolders(guest Guest) ([]folder, error) {
	documents, err := guest.documents()
	if err != nil {
		return nil, err
	}
	shown := maps.Clone(documents)
	shown[ownerFile] = []byte(h.vpc)
	return []folder{
		{h.path(guestsDir, guest.Name), h.readable(), documents},
		{filepath.Join(h.manager.config.MetadataDir, guest.Name), private(), shown},
	}, nil
}

func (h home) furnishGuest(guest Guest) error {
	folders, err := h.guestFolders(guest)
	for _, folder := range folders {
		if err := ensureDir(folder.dir, folder.who); err != nil {
			return err
		}
		for name, content := range folder.files {
			err = errors.Join(err, ensureFile(filepath.Join(folder.dir, name), content, folder.who))
		}
	}
	return err
}

// prune removes the files of subnets and guests that the plan does not have.
func (h home) prune(vpc VPC) error {
	subnets, subnetsErr := os.ReadDir(h.path(subnetsDir))
	guests, guestsErr := os.ReadDir(h.path(guestsDir))
	err := errors.Join(unlessMissing(subnetsErr), unlessMissing(guestsErr))
	for _, entry := range subnets {
		if !slices.ContainsFunc(vpc.Subnets, func(s Subnet) bool { return s.Instance == entry.Name() }) {
			err = errors.Join(err, h.removeSubnet(entry.Name()))
		}
	}
	for _, entry := range guests {
		if !slices.ContainsFunc(vpc.Guests, func(g Guest) bool { return g.Name == entry.Name() }) {
			err = errors.Join(err, h.removeGuest(entry.Name()))
		}
	}
	return err
}

func (h home) removeSubnet(instance string) error {
	err := removeFile(h.manager.SocketPath(instance))
	for _, ending := range append([]string{stateEnding}, dnsmasqEndings...) {
		path, _ := h.link(instance, ending)
		err = errors.Join(err, removeFile(path))
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(h.path(subnetsDir, instance))
}

func (h home) removeGuest(name string) error {
	shown := filepath.Join(h.manager.config.MetadataDir, name)
	// The name may have passed to a VM of another VPC.
	if owner, err := os.ReadFile(filepath.Join(shown, ownerFile)); err != nil || string(owner) == h.vpc {
		if err := os.RemoveAll(shown); err != nil {
			return err
		}
	}
	return os.RemoveAll(h.path(guestsDir, name))
}

// remove also goes by the plan, in case the home and its record were removed by hand.
func (h home) remove(vpc VPC) error {
	err := h.prune(VPC{})
	for _, subnet := range vpc.Subnets {
		if checkFileName(subnet.Instance) == nil {
			err = errors.Join(err, h.removeSubnet(subnet.Instance))
		}
	}
	for _, guest := range vpc.Guests {
		if checkFileName(guest.Name) == nil {
			err = errors.Join(err, h.removeGuest(guest.Name))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(h.dir)
}
