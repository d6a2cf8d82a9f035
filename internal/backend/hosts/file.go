package hosts

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"drover/api/host"
	"drover/internal/provider"
	"drover/internal/userfile"
)

const maxAgents = 1024

var (
	// validName leaves room for a suffix within the agent's 63 characters.
	validName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,49}$`)
	sha256Digits = regexp.MustCompile(`^([0-9a-f]{64})?$`)
)

// File is the content of --hosts.
type File struct {
	Agents  []Agent          `yaml:"agents"`
	Network Network          `yaml:"network"`
	Images  map[string]Image `yaml:"images"`
}

// Agent is one host, and so one zone.
type Agent struct {
	Zone      string `yaml:"zone"`
	URL       string `yaml:"url"`
	TokenFile string `yaml:"token_file"`
	CAFile    string `yaml:"ca_file"`
	CertFile  string `yaml:"cert_file"`
	KeyFile   string `yaml:"key_file"`
	// Underlay is where the other hosts send VXLAN packets.
	Underlay netip.Addr `yaml:"underlay"`
	// Addresses are for this host's VMs alone, so that no host need be asked what another may use.
	Addresses Range `yaml:"addresses"`
	// LostVPCs are ids of VPCs whose VMs the operator declares gone.
	LostVPCs []string `yaml:"lost_vpcs"`
}

// Image is what VMs boot.
type Image struct {
	Source string `yaml:"source"`
	SHA256 string `yaml:"sha256"`
	UEFI   bool   `yaml:"uefi"`
	// Warm allows VMs to be restored from a saved boot, in which cloud-init does not run.
	Warm bool `yaml:"warm"`
}

// Load returns the checked file, with every default filled in.
func Load(path string) (File, error) {
	var f File
	if err := userfile.Decode(path, &f); err != nil {
		return f, fmt.Errorf("read --hosts: %w", err)
	}
	if err := f.settle(filepath.Dir(path)); err != nil {
		return f, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// Zones are the agents' zones.
func (f File) Zones() (zones []string) {
	for _, a := range f.Agents {
		zones = append(zones, a.Zone)
	}
	return zones
}

func (f *File) settle(dir string) error {
	if len(f.Agents) == 0 || len(f.Agents) > maxAgents {
		return fmt.Errorf("agents must list from 1 to %d agents, as in [{url: https://host1:8080, token_file: host1.token}]", maxAgents)
	}
	if err := f.Network.settle(); err != nil {
		return fmt.Errorf("network.%w", err)
	}
	for i := range f.Agents {
		a := &f.Agents[i]
		if err := a.settle(dir); err != nil {
			return fmt.Errorf("agent %d: %w", i+1, err)
		}
		if err := cmp.Or(f.settleAddresses(i), f.checkUnderlay(*a)); err != nil {
			return fmt.Errorf("agent %s: %w", a.Zone, err)
		}
		for j, other := range f.Agents[:i] {
			if shared := a.sharesWith(other); shared != "" {
				return fmt.Errorf("agents %d and %d share %s; each needs its own", j+1, i+1, shared)
			}
		}
	}
	if len(f.Images) == 0 {
		return errors.New("images must name at least one, as in {node: {source: https://example.com/node.qcow2, sha256: ...}}")
	}
	for _, name := range slices.Sorted(maps.Keys(f.Images)) {
		image := f.Images[name]
		if err := cmp.Or(checkName("the name", name), image.settle()); err != nil {
			return fmt.Errorf("image %q: %w", name, err)
		}
		f.Images[name] = image
	}
	return nil
}

func checkName(key, name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%s %.80q must be at most 50 letters, digits, dots, dashes and underscores", key, name)
	}
	return nil
}

// settle never quotes the URL, where somebody may have put a token.
func (a *Agent) settle(dir string) error {
	a.URL = strings.TrimRight(cmp.Or(strings.TrimSpace(a.URL), "http://127.0.0.1:8080"), "/")
	u, err := url.Parse(a.URL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(a.URL, "?#") {
		return errors.New("url must have the form https://host1:8080, with no user or query")
	}
	for _, path := range []*string{&a.TokenFile, &a.CAFile, &a.CertFile, &a.KeyFile} {
		if *path = strings.TrimSpace(*path); *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name leaves it invalid
	if !a.Underlay.IsValid() && ip.IsGlobalUnicast() {
		a.Underlay = ip
	}
	a.Underlay = a.Underlay.Unmap()
	a.Zone = cmp.Or(strings.TrimSpace(a.Zone), u.Hostname())
	switch loopback := host.IsLoopback(u.Hostname()); {
	case u.Scheme == "http" && a.TokenFile != "" && !loopback:
		return errors.New("url is plain HTTP and not loopback, so the token would cross the network in the clear; use https")
	case u.Scheme == "http" && a.CAFile+a.CertFile != "":
		return errors.New("ca_file and cert_file need an https url")
	case (a.CertFile == "") != (a.KeyFile == ""):
		return errors.New("cert_file and key_file go together")
	}
	return checkName("zone", a.Zone)
}

func (f *File) checkUnderlay(a Agent) error {
	switch {
	case len(f.Agents) == 1 || !f.Network.hasPeers():
		return nil
	case !a.Underlay.IsGlobalUnicast():
		return errors.New("underlay must be the IP address at which the other hosts reach this one")
	case a.Underlay.Is4() != f.Agents[0].Underlay.Is4():
		return errors.New("underlay must be IPv4 for all agents, or IPv6 for all")
	}
	return nil
}

func (a Agent) sharesWith(other Agent) string {
	switch {
	case strings.EqualFold(a.Zone, other.Zone):
		return "the zone " + a.Zone
	case strings.EqualFold(a.URL, other.URL):
		return "the url " + a.URL
	case a.Underlay.IsValid() && a.Underlay == other.Underlay:
		return "the underlay " + a.Underlay.String()
	case a.Addresses.overlaps(other.Addresses):
		return fmt.Sprintf("addresses (%s and %s)", other.Addresses, a.Addresses)
	}
	return ""
}

func (i *Image) settle() error {
	i.Source, i.SHA256 = strings.TrimSpace(i.Source), strings.TrimPrefix(strings.ToLower(strings.TrimSpace(i.SHA256)), "sha256:")
	switch isURL := strings.Contains(i.Source, "://"); {
	case !isURL && !strings.HasPrefix(i.Source, "/"):
		return errors.New("source must be a URL, or the absolute path of a file on every host")
	case !sha256Digits.MatchString(i.SHA256):
		return errors.New("sha256 must be 64 hexadecimal digits")
	case isURL && i.SHA256 == "":
		return errors.New("sha256 is required for a URL")
	}
	return nil
}

// imageOf names the import after its content, so that a new version goes beside the one that running VMs use.
func (f File) imageOf(t provider.InstanceType) (request host.ImageRequest, image Image, err error) {
	name, known := t.Image, slices.Sorted(maps.Keys(f.Images))
	if name == "" && len(known) > 1 {
		return request, image, fmt.Errorf("instance type %s needs an image, since --hosts has several: %s", t.Name, strings.Join(known, ", "))
	}
	name = cmp.Or(name, known[0])
	image, found := f.Images[name]
	if !found {
		return request, image, fmt.Errorf("instance type %s: image %q is not in --hosts; %s", t.Name, name, userfile.Suggest(name, known))
	}
	version := cmp.Or(image.SHA256, fmt.Sprintf("%x", sha256.Sum256([]byte(image.Source))))
	return host.ImageRequest{Name: name + "-" + version[:12], Source: image.Source, SHA256: image.SHA256}, image, nil
}
