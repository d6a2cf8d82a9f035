package catalog

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"drover/internal/provider"
)

// Pricing is in US dollars an hour.
type Pricing struct {
	PerVCPU, PerGiB float64
	// ByType is "type=price,...", and overrides the rates.
	ByType string
}

// DefaultPricing is the rates of BigFleet's Proxmox provider.
var DefaultPricing = Pricing{PerVCPU: 0.003, PerGiB: 0.0008}

const maxPrice = 1e9

func validPrice(price float64) bool { return price >= 0 && price <= maxPrice }

func (p Pricing) parse(types instanceTypes) (func(provider.InstanceType) float64, error) {
	if !validPrice(p.PerVCPU) || !validPrice(p.PerGiB) {
		return nil, fmt.Errorf("--price-per-vcpu-hour and --price-per-gib-hour must be from 0 to %g", maxPrice)
	}
	fixed := map[string]float64{}
	for item := range strings.SplitSeq(p.ByType, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, amount, _ := strings.Cut(item, "=")
		price, err := strconv.ParseFloat(strings.TrimSpace(amount), 64)
		if err != nil || !validPrice(price) {
			return nil, fmt.Errorf("--prices: %q is not type=usd with a price from 0 to %g", item, maxPrice)
		}
		t, err := types.find(strings.TrimSpace(name))
		if err != nil {
			return nil, fmt.Errorf("--prices: %w", err)
		}
		if earlier, repeated := fixed[t.Name]; repeated && earlier != price {
			return nil, fmt.Errorf("--prices: %s has two prices", t.Name)
		}
		fixed[t.Name] = price
	}
	return func(t provider.InstanceType) float64 {
		if price, set := fixed[t.Name]; set {
			return price
		}
		// Rounding keeps 0.0092 from showing as 0.009200000000000002.
		return math.Round((p.PerVCPU*float64(t.VCPU)+p.PerGiB*float64(t.MemoryMiB)/1024)*1e12) / 1e12
	}, nil
}
