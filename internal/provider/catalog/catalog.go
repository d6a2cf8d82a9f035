// Package catalog turns the operator's instance types, offerings and prices into what the provider offers.
package catalog

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"drover/internal/provider"
	"drover/internal/userfile"
)

// MaxSlots bounds the sum of all counts.
const MaxSlots = 1_000_000

// Source is the flags that decide the offerings. An empty file name means the built-in content.
type Source struct {
	InstanceTypesFile string
	OfferingsFile     string
	// TemplateVMID and DiskGiB apply to the types that do not set their own.
	TemplateVMID, DiskGiB int
	// Zones, if any are given, are the only ones that an offering may use.
	Zones []string
	// ZonesFlag is where they come from, if not from --nodes.
	ZonesFlag string
	// SeedCount and DefaultZone shape the built-in offerings.
	SeedCount   int
	DefaultZone string
	Pricing     Pricing
}

// Offerings reads and checks everything.
func (s Source) Offerings() ([]provider.Offering, error) {
	types, err := s.instanceTypes()
	if err != nil {
		return nil, err
	}
	price, err := s.Pricing.parse(types)
	if err != nil {
		return nil, err
	}
	entries, origin := s.builtInOfferings(types), "built-in offerings"
	if s.OfferingsFile != "" {
		entries, origin = nil, s.OfferingsFile
		if err := userfile.Decode(s.OfferingsFile, &entries); err != nil {
			return nil, fmt.Errorf("read --offerings: %w", err)
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s: no offerings configured", origin)
	}

	offerings, slots := make([]provider.Offering, 0, len(entries)), 0
	numbers := map[[2]string]int{}
	for i, entry := range entries {
		offering, err := s.resolveOffering(entry, types)
		if err != nil {
			return nil, fmt.Errorf("%s: entry %d: %w", origin, i+1, err)
		}
		place := [2]string{offering.Type.Name, offering.Zone}
		if earlier := numbers[place]; earlier != 0 {
			return nil, fmt.Errorf("%s: entries %d and %d both offer %s in %s, so their machine ids would collide; merge them",
				origin, earlier, i+1, place[0], place[1])
		}
		numbers[place] = i + 1
		if slots += offering.Count; slots > MaxSlots {
			return nil, fmt.Errorf("%s: the counts add up to more than the limit of %d slots", origin, MaxSlots)
		}
		offering.PricePerHour = price(offering.Type)
		offerings = append(offerings, offering)
	}
	return offerings, nil
}

const maxNameLength = 128

// CheckName refuses a name that would not survive inside a machine id, which VMs carry as one word.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case len(name) > maxNameLength:
		return fmt.Errorf("is longer than %d bytes", maxNameLength)
	case strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r) }):
		return fmt.Errorf("%q holds white space or a control character", name)
	}
	return nil
}

// checkPart is CheckName for the parts of an id that slashes separate.
func checkPart(name string) error {
	if strings.Contains(name, "/") {
		return fmt.Errorf("%q holds a slash", name)
	}
	return CheckName(name)
}

// match finds a name among the known ones, in another letter case if only one fits.
func match(name string, known []string) (string, bool) {
	if slices.Contains(known, name) {
		return name, true
	}
	alike := slices.DeleteFunc(slices.Clone(known), func(k string) bool { return !strings.EqualFold(k, name) })
	if len(alike) != 1 {
		return "", false
	}
	return alike[0], true
}

type instanceTypes map[string]provider.InstanceType

func (types instanceTypes) names() []string { return slices.Sorted(maps.Keys(types)) }

func (types instanceTypes) find(name string) (provider.InstanceType, error) {
	known, found := match(name, types.names())
	if !found {
		return provider.InstanceType{}, fmt.Errorf("instance_type %q is not in the catalog; %s", name, userfile.Suggest(name, types.names()))
	}
	return types[known], nil
}
