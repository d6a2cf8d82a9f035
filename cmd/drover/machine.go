package main

import (
	"google.golang.org/grpc"

	"drover/internal/cli/remote"
	"drover/internal/tlsconf"
)

// providerTarget is a provider whose errors are wanted as gRPC gives them.
type providerTarget struct {
	addr string
	tls  tlsconf.Files
}

func (t *providerTarget) dial() (*grpc.ClientConn, error) { return remote.Dial(t.addr, t.tls) }
