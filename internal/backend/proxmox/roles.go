package proxmox

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"drover/internal/doctor"
	"drover/internal/pve"
)

// role is the privileges that Drover uses on one kind of path.
type role struct {
	name       string
	privileges []string
}

// machinePrivileges are what every machine needs on its own VM.
func machinePrivileges(version int) []string {
	agent := "VM.GuestAgent.Unrestricted"
	if version == 8 {
		agent = "VM.Monitor"
	}
	return []string{"VM.Allocate", "VM.Audit", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Options", "VM.PowerMgmt", agent}
}

func roleOn(path string, version int) role {
	switch kind, _, _ := strings.Cut(path[1:], "/"); kind {
	case "storage":
		return role{"DroverStorage", []string{"Datastore.AllocateSpace", "Datastore.Audit"}}
	case "sdn":
		return role{"DroverNetwork", []string{"SDN.Use"}}
	case "nodes":
		return role{"DroverNodes", []string{"Sys.Audit"}}
	}
	return role{"Drover", append(machinePrivileges(version), "VM.Clone", "VM.Config.Disk", "Pool.Audit")}
}

// define makes the role, or sets the privileges of one that exists.
func (r role) define() string {
	privileges := strings.Join(r.privileges, ",")
	return pveum("role", "add", r.name, "--privs", privileges) + " ||\n  " + pveum("role", "modify", r.name, "--privs", privileges)
}

func pveum(words ...string) string { return "pveum " + doctor.Command(words...) }

// grantFix grants a whole role, because an entry on a path hides what the path inherited.
// It names both the user and the token, as a token with separate privileges needs.
func (c *checkup) grantFix(path string) string {
	role, token := roleOn(path, c.version), strings.TrimSpace(c.config.API.TokenID)
	user, _, _ := strings.Cut(token, "!")
	return role.define() + "\n" + pveum("acl", "modify", path, "--roles", role.name, "--users", user, "--tokens", token)
}

// Setup is a token to be made, and what it is to be used with.
type Setup struct {
	Version       int
	TokenID, Pool string
	Templates     []int
	Storages      []string
	// Bridges are BRIDGE, or ZONE/VNET for SDN.
	Bridges []string
	// AuditNodes lets the doctor compare quota with the nodes' memory. The provider has no use for it.
	AuditNodes bool
}

var tokenIDForm = regexp.MustCompile(`^([^!@]+@[^!@]+)!([^!@]+)$`)

// Commands is a shell script for root on a node.
func (s Setup) Commands() (string, error) {
	if err := s.check(); err != nil {
		return "", err
	}
	token := tokenIDForm.FindStringSubmatch(s.TokenID)
	user, name := token[1], token[2]
	paths := []string{"/pool/" + s.Pool}
	for _, storage := range s.Storages {
		paths = append(paths, "/storage/"+storage)
	}
	for _, bridge := range s.Bridges {
		if !strings.Contains(bridge, "/") {
			bridge = "localnetwork/" + bridge
		}
		paths = append(paths, "/sdn/zones/"+bridge)
	}
	if s.AuditNodes {
		paths = append(paths, "/nodes")
	}

	lines := []string{fmt.Sprintf("# Run as root on a node of Proxmox VE %d.", s.Version), pveum("pool", "add", s.Pool)}
	for _, template := range s.Templates {
		lines = append(lines, pveum("pool", "modify", s.Pool, "--vms", strconv.Itoa(template)))
	}
	lines = append(lines, pveum("user", "add", user))
	for _, path := range paths {
		role := roleOn(path, s.Version)
		if !slices.Contains(lines, role.define()) {
			lines = append(lines, role.define())
		}
		lines = append(lines, pveum("acl", "modify", path, "--roles", role.name, "--users", user))
	}
	lines = append(lines, "# This prints the secret, once. Put it in the file that --proxmox-token-file names.",
		pveum("user", "token", "add", user, name, "--privsep", "0"))
	return strings.Join(lines, "\n") + "\n", nil
}

func (s Setup) check() error {
	switch {
	case s.Version != 8 && s.Version != 9:
		return errors.New("--pve-version must be 8 or 9, since no one role works on both; pveversion prints it")
	case !tokenIDForm.MatchString(s.TokenID):
		return fmt.Errorf("--proxmox-token-id is %q, and must have the form user@realm!name", s.TokenID)
	case slices.ContainsFunc(s.Templates, func(id int) bool { return id < pve.MinVMID || id > pve.MaxVMID }):
		return fmt.Errorf("--template-vmid must be from %d to %d", pve.MinVMID, pve.MaxVMID)
	}
	// An empty part would widen a grant to all pools, storages or bridges, and pveum takes a leading dash for an option.
	for _, name := range slices.Concat([]string{s.TokenID, s.Pool}, s.Storages, s.Bridges) {
		for part := range strings.SplitSeq(strings.ReplaceAll(name, "!", "/"), "/") {
			if strings.Trim(part, ". ") == "" || part[0] == '-' || strings.ContainsFunc(part, unicode.IsControl) {
				return fmt.Errorf("%q is not a name: no part may be empty, begin with a dash or hold a control character", name)
			}
		}
	}
	return nil
}
