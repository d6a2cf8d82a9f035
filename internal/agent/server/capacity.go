package server

import (
	"context"
	"net/http"

	"drover/api/host"
)

func (r routes) addCapacity() {
	handle(r, "GET /capacity", "Get capacity", http.StatusOK, func(context.Context, *struct{}) (host.Capacity, error) { return r.agent.Capacity() })
}
