package fake

import (
	"testing"

	"drover/internal/backend/backendtest"
	"drover/internal/provider"
)

func TestBackendSuite(t *testing.T) {
	backendtest.Run(t, &Backend{}, provider.InstanceType{Name: "small"}, "zone")
}
