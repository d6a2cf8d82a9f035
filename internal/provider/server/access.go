package server

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"drover/api/capacity"
	"drover/api/operator"
)

// Identities are URIs among the names of a client certificate.
const (
	identityScheme = "bigfleet://"
	adminIdentity  = identityScheme + "admin"
	shardIdentity  = identityScheme + "shard/"
)

// admit lets a call of ours through if the caller may make it and this provider is the active one.
func (s *Server) admit(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	switch service, _, _ := strings.Cut(info.FullMethod[1:], "/"); service {
	case operator.Operator_ServiceDesc.ServiceName:
		err = authorizeOperator(ctx)
	case capacity.CapacityProvider_ServiceDesc.ServiceName:
		if call, mutates := req.(mutation); mutates {
			err = authorizeShard(ctx, call)
		}
	default:
		return handler(ctx, req)
	}
	if err != nil {
		return nil, err
	}
	err = s.whileActive(func() error {
		reply, err = handler(ctx, req)
		return err
	})
	return reply, err
}

// identitiesOf returns false without mutual TLS, where nobody has an identity and everybody may do everything.
func identitiesOf(ctx context.Context) (identities []string, verified bool) {
	caller, _ := peer.FromContext(ctx)
	secure, _ := caller.AuthInfo.(credentials.TLSInfo)
	if len(secure.State.VerifiedChains) == 0 {
		return nil, false
	}
	for _, uri := range secure.State.VerifiedChains[0][0].URIs {
		if identity := uri.Scheme + "://" + uri.Host + uri.Path; strings.HasPrefix(identity, identityScheme) {
			identities = append(identities, identity)
		}
	}
	return identities, true
}

func authorizeOperator(ctx context.Context) error {
	if identities, verified := identitiesOf(ctx); verified && !slices.Contains(identities, adminIdentity) {
		return status.Errorf(codes.PermissionDenied, "operator calls need a certificate for %s, and yours is for %q", adminIdentity, identities)
	}
	return nil
}

// authorizeShard keeps one shard from moving another's fence. A call that names no shard claims nothing,
// so only identities of another role are refused it.
func authorizeShard(ctx context.Context, call mutation) error {
	identities, verified := identitiesOf(ctx)
	shard := call.GetShardId()
	fits := func(identity string) bool {
		return identity == adminIdentity || identity == shardIdentity+shard || shard == "" && strings.HasPrefix(identity, shardIdentity)
	}
	if !verified || slices.ContainsFunc(identities, fits) || shard == "" && identities == nil {
		return nil
	}
	return status.Errorf(codes.PermissionDenied, "this call needs a certificate for %s%.100s, and yours is for %q", shardIdentity, shard, identities)
}
