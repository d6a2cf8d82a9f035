package server

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"drover/api/host"
)

type fileWrite struct {
	Named
	Path    string `query:"path" required:"true"`
	Mode    string `query:"mode" default:"0600"`
	RawBody []byte `contentType:"application/octet-stream"`
}

type plainText struct {
	ContentType string `header:"Content-Type"`
	Options     string `header:"X-Content-Type-Options"`
	Body        []byte
}

func (r routes) addVMActions() {
	a := r.agent
	for _, action := range []host.PowerAction{host.Start, host.Stop, host.Reboot} {
		handle(r, "POST /vms/{name}/"+string(action), string(action)+" VM", http.StatusAccepted, func(_ context.Context, in *namedWithForce) (host.VM, error) {
			return a.Power(in.ref(), action, in.Force)
		})
	}
	handle(r, "POST /vms/{name}/exec", "Run in guest", http.StatusOK, func(ctx context.Context, in *namedWithBody[host.ExecRequest]) (host.ExecResult, error) {
		return a.Exec(ctx, in.ref(), in.Body)
	})
	write := operation("PUT /vms/{name}/file", "Write file in guest", http.StatusNoContent)
	huma.Register(r.api, write, func(ctx context.Context, in *fileWrite) (*struct{}, error) {
		return nil, a.WriteFile(ctx, in.ref(), in.Path, in.Mode, in.RawBody)
	})
	r.api.OpenAPI().Paths[write.Path].Put.RequestBody.Required = false // a file may be empty
	huma.Register(r.api, operation("GET /vms/{name}/log", "Read serial log", http.StatusOK), func(_ context.Context, in *Named) (*plainText, error) {
		text, err := a.SerialLog(in.ref())
		return &plainText{"text/plain; charset=utf-8", "nosniff", text}, err
	})
}

// addConsole goes past huma, which has no WebSockets.
func (r routes) addConsole(mux *http.ServeMux) {
	const route = "GET /vms/{name}/console"
	documented := operation(route, "Open serial console", http.StatusSwitchingProtocols)
	documented.Parameters = []*huma.Param{{Name: "name", In: "path", Required: true, Schema: &huma.Schema{Type: huma.TypeString}}}
	documented.Responses = map[string]*huma.Response{"101": {Description: "A WebSocket whose binary messages are the serial port's bytes."}}
	r.api.OpenAPI().AddOperation(&documented)

	mux.HandleFunc(route, func(w http.ResponseWriter, request *http.Request) {
		connecting, cancel := context.WithTimeout(request.Context(), 10*time.Second)
		defer cancel()
		console, err := r.agent.Console(connecting, host.Ref{Name: request.PathValue("name"), ID: request.URL.Query().Get("id")})
		if err != nil {
			writeError(w, err)
			return
		}
		defer console.Close()
		socket, err := websocket.Accept(w, request, nil)
		if err != nil {
			return // Accept has answered
		}
		caller := websocket.NetConn(r.stopping, socket, websocket.MessageBinary)
		defer caller.Close()
		// Whichever side ends first ends the other.
		go func() {
			defer console.Close()
			_, _ = io.Copy(console, caller)
		}()
		_, _ = io.Copy(caller, console)
	})
}
