package host

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
)

// Resource is any of the things that an agent keeps.
type Resource interface{ GetStatus() Status }

// GetStatus makes whatever embeds a Status a Resource.
func (s Status) GetStatus() Status { return s }

// Collection is the resources of one kind.
type Collection[Request any, Object Resource] struct {
	client *Client
	path   string
}

func (c *Client) VPCs() Collection[VPCRequest, VPC] { return Collection[VPCRequest, VPC]{c, "/vpcs"} }

func (c *Client) Subnets() Collection[SubnetRequest, Subnet] {
	return Collection[SubnetRequest, Subnet]{c, "/subnets"}
}

func (c *Client) VMs() Collection[VMRequest, VM] { return Collection[VMRequest, VM]{c, "/vms"} }

func (c *Client) Images() Collection[ImageRequest, Image] {
	return Collection[ImageRequest, Image]{c, "/images"}
}

// Ref names a resource. With an ID, a later resource of the same name is not found instead of being acted on.
type Ref struct{ Name, ID string }

// Ref names exactly this resource.
func (s Status) Ref() Ref { return Ref{s.Name, s.ID} }

func (r Ref) in(collection string) string { return collection + "/" + url.PathEscape(r.Name) }

func (r Ref) query(pairs ...string) url.Values {
	query := url.Values{}
	if r.ID != "" {
		query.Set("id", r.ID)
	}
	for i := 0; i < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
	}
	return query
}

// List is sorted by name.
func (c Collection[Request, Object]) List(ctx context.Context) ([]Object, error) {
	return call[[]Object](ctx, c.client, http.MethodGet, c.path, nil, nil)
}

func (c Collection[Request, Object]) Get(ctx context.Context, ref Ref) (Object, error) {
	return call[Object](ctx, c.client, http.MethodGet, ref.in(c.path), ref.query(), nil)
}

// Create returns once the request is stored. Wait tells how it ends.
func (c Collection[Request, Object]) Create(ctx context.Context, request Request) (Object, error) {
	return call[Object](ctx, c.client, http.MethodPost, c.path, nil, request)
}

// Delete returns once the request is stored. Wait tells how it ends.
func (c Collection[Request, Object]) Delete(ctx context.Context, ref Ref) (Object, error) {
	return call[Object](ctx, c.client, http.MethodDelete, ref.in(c.path), ref.query(), nil)
}

// FailedError is a resource that was waited for and ended up in error.
type FailedError struct{ Status }

func (e *FailedError) Error() string { return fmt.Sprintf("%s failed: %s", e.Name, e.Status.Error) }

// Wait returns when the resource is in the wanted state, has failed or is gone, or when ctx ends.
func (c Collection[Request, Object]) Wait(ctx context.Context, ref Ref, want State) (Object, error) {
	for {
		object, err := call[Object](ctx, c.client, http.MethodGet, ref.in(c.path), ref.query("wait", string(want), "timeout", "20"), nil)
		switch status := object.GetStatus(); {
		case want == Deleted && CodeOf(err) == CodeNotFound:
			return object, nil
		case err != nil || status.State == want:
			return object, err
		case status.State == Failed:
			return object, &FailedError{status}
		}
	}
}

// ChangeVPC takes effect in the background, within moments.
func (c *Client) ChangeVPC(ctx context.Context, ref Ref, change VPCChange) (VPC, error) {
	return call[VPC](ctx, c, http.MethodPatch, ref.in("/vpcs"), ref.query(), change)
}
