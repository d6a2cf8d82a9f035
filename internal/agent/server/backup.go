package server

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
)

type download struct {
	ContentType string `header:"Content-Type"`
	Body        []byte
}

func (r routes) addBackup() {
	huma.Register(r.api, operation("GET /backup", "Back up records", http.StatusOK), func(context.Context, *struct{}) (*download, error) {
		backup, err := r.agent.Backup()
		return &download{"application/gzip", backup}, err
	})
}
