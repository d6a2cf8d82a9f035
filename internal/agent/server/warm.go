package server

import (
	"context"
	"net/http"

	"drover/api/host"
)

func (r routes) addWarmImages() {
	a := r.agent
	addReads(r, "warm image", a.WarmImages)
	handle(r, "POST /warm-images", "Create warm image", http.StatusAccepted, func(_ context.Context, in *withBody[host.WarmImageRequest]) (host.WarmImage, error) {
		return a.CreateWarmImage(in.Body)
	})
	handle(r, "DELETE /warm-images/{name}", "Delete warm image", http.StatusAccepted, func(_ context.Context, in *Named) (host.WarmImage, error) {
		return a.DeleteWarmImage(in.ref())
	})
}
