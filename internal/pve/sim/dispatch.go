package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

type route struct {
	method, pattern string
	segments        []string
	guard           guard
	schema          schema
	handle          handler
}

type (
	guard   func(*call) error
	handler func(*call) (any, error)
)

// call is one authenticated request.
type call struct {
	*Cluster
	token *token
	here  *node // the node that handles it
	vmid  int
	args  args
}

// match returns the path's parameters if the route serves it.
func (rt *route) match(method string, segments []string) (args, bool) {
	if method != rt.method || len(segments) != len(rt.segments) {
		return nil, false
	}
	for i, want := range rt.segments {
		if want[0] != '{' && want != segments[i] {
			return nil, false
		}
	}
	found := args{}
	for i, want := range rt.segments {
		if want[0] == '{' {
			found[strings.Trim(want, "{}")] = []string{segments[i]}
		}
	}
	return found, true
}

func (c *Cluster) findRoute(method string, u *url.URL) (*route, args, error) {
	path, ok := strings.CutPrefix(u.EscapedPath(), basePath+"/")
	if !ok {
		return nil, nil, refuse(http.StatusNotImplemented, "no such file '%s'", u.Path)
	}
	segments := each(strings.Split(strings.Trim(path, "/"), "/"), unescape)
	for _, rt := range c.routes {
		if found, ok := rt.match(method, segments); ok {
			return rt, found, nil
		}
	}
	message := fmt.Sprintf("Method '%s /%s' not implemented", method, strings.Join(segments, "/"))
	return nil, nil, &apiError{status: http.StatusNotImplemented, message: message}
}

// dispatch checks in Proxmox's order: authentication, route, permission, forwarding, schema, handler.
func (c *Cluster) dispatch(via *node, req *http.Request, body []byte) (data any, err error) {
	given, argsErr := c.readArgs(req, body)
	rt, pathArgs, routeErr := c.findRoute(req.Method, req.URL)
	entry := Request{Time: time.Now(), Method: req.Method, Path: strings.TrimPrefix(req.URL.Path, basePath), Via: via.name}

	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() { c.log.add(entry, err) }()
	tok, err := c.access.authenticate(req.Header.Get("Authorization"))
	if err != nil {
		return nil, cmp.Or(c.sleep(c.ctx, c.lat.AuthFailure), err)
	}
	entry.Token = tok.ID
	if err := cmp.Or(argsErr, routeErr); err != nil {
		return nil, err
	}
	maps.Copy(given, pathArgs)
	r := &call{Cluster: c, token: tok, here: via, vmid: given.int("vmid"), args: given}
	entry.Route, entry.Node, entry.VMID, entry.Params = rt.pattern, pathArgs.str("node"), r.vmid, given.forLog()
	if err := rt.guard(r); err != nil {
		return nil, err
	}
	if strings.HasPrefix(rt.pattern, controlPrefix) {
		return r.control(rt)
	}
	return c.withFault(entry, func() (any, error) { return r.forward(rt, entry.Node) })
}

// forward has a worker of the named node handle the call. The worker carries on if the hop times out.
func (r *call) forward(rt *route, name string) (any, error) {
	if name != "" && name != "localhost" {
		if r.here = r.node(name); r.here == nil {
			return nil, fail("hostname lookup '%[1]s' failed - failed to get address info for: %[1]s: Name or service not known", name)
		}
	}
	if r.here.down.Load() {
		return nil, hopError(statusUnreachable, "")
	}
	var data any
	var err error
	done := make(chan struct{})
	r.spawn(func() {
		defer close(done)
		r.unlocked(func() { r.here.workers <- struct{}{} })
		defer func() { <-r.here.workers }()
		if err = cmp.Or(r.sleep(r.ctx, r.lat.Request), rt.schema.check(r.args)); err == nil {
			data, err = rt.handle(r)
		}
	})
	hop, cancel := context.WithTimeout(r.ctx, r.lat.Hop)
	defer cancel()
	if r.await(hop, done) != nil || r.here.down.Load() {
		return nil, hopError(statusHopFailed, "")
	}
	return data, err
}

func hopError(status int, message string) error {
	usual := map[int]string{statusUnreachable: "No route to host", statusHopFailed: "Connection timed out", 599: "Too many redirections"}
	return &apiError{status: status, message: cmp.Or(message, usual[status], "Broken pipe"), form: noBody}
}
