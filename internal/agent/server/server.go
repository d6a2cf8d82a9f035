// Package server is the agent's HTTP API.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"drover/api/host"
	"drover/internal/agent"
)

const maxBodyBytes = 4 << 20

// Handler serves the API. Requests that wait end when stopping does.
func Handler(stopping context.Context, a *agent.Agent, access Access, log *slog.Logger) http.Handler {
	huma.NewError = newError
	mux := http.NewServeMux()
	config := huma.DefaultConfig("drover-agent", "1")
	// No $schema in replies, and no documentation page that loads scripts from the internet.
	config.CreateHooks, config.DocsPath, config.SchemasPath = nil, "", ""
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"token": {}}}
	api := humago.New(mux, config)

	r := routes{api: api, agent: a, stopping: stopping}
	r.addResources()
	r.addVMActions()
	r.addConsole(mux)
	r.addHost()
	// Unknown fields are ignored.
	for _, schema := range config.Components.Schemas.Map() {
		schema.AdditionalProperties = true
	}
	return logged(log, access.guard(jsonOnly(mux)))
}

// newError gives huma's own refusals the agent's form. A body that cannot be read is a 400, and is never quoted.
func newError(status int, message string, causes ...error) huma.StatusError {
	var details []string
	for _, cause := range causes {
		if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
			details = append(details, detail.Location+": "+detail.Message)
		} else if cause != nil {
			details = append(details, cause.Error())
		}
	}
	switch {
	case status == http.StatusInternalServerError && details != nil:
		message = strings.Join(details, "; ")
	case details != nil && strings.HasPrefix(details[0], "body"):
		status, message = http.StatusBadRequest, "invalid request body"+strings.TrimPrefix(strings.Join(details, "; "), "body")
	case details != nil:
		status, message = http.StatusBadRequest, strings.Join(details, "; ")
	}
	return &host.Error{Status: status, Message: message}
}

func writeError(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*host.Error](err)
	if !ok {
		refusal = &host.Error{Status: http.StatusInternalServerError, Message: err.Error()}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Status)
	_ = json.NewEncoder(w).Encode(refusal) // the caller may have left
}

// jsonOnly reads every body as JSON, whatever curl calls it, and words the mux's own refusals as JSON too.
func jsonOnly(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Content-Type", "application/json")
		r.Header.Del("Accept")
		fallback, pattern := mux.Handler(r)
		if pattern != "" {
			mux.ServeHTTP(w, r)
			return
		}
		probe := &headerOnly{header: w.Header()}
		fallback.ServeHTTP(probe, r)
		if probe.status == http.StatusMethodNotAllowed {
			writeError(w, &host.Error{Status: probe.status, Message: "method not allowed"})
		} else {
			writeError(w, &host.Error{Status: http.StatusNotFound, Message: "resource not found"})
		}
	})
}

// headerOnly keeps the status and headers of a reply, and drops its body.
type headerOnly struct {
	header http.Header
	status int
}

func (h *headerOnly) Header() http.Header            { return h.header }
func (h *headerOnly) WriteHeader(status int)         { h.status = status }
func (h *headerOnly) Write(body []byte) (int, error) { return len(body), nil }
