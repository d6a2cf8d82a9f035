package server

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"drover/api/host"
)

type download struct {
	ContentType string `header:"Content-Type"`
	Body        []byte
}

// addHost adds the routes that concern the host as a whole.
func (r routes) addHost() {
	handle(r, "GET /capacity", "Get capacity", http.StatusOK, func(context.Context, *struct{}) (host.Capacity, error) { return r.agent.Capacity() })
	huma.Register(r.api, operation("GET /backup", "Back up records", http.StatusOK), func(context.Context, *struct{}) (*download, error) {
		backup, err := r.agent.Backup()
		return &download{"application/gzip", backup}, err
	})
}
