package host

// ImageRequest copies a raw or qcow2 disk image into the catalogue.
type ImageRequest struct {
	Name   string `json:"name"`
	Source string `json:"source" doc:"An http or https URL, or a file in one of storage.allowed_dirs."`
	SHA256 string `json:"sha256,omitempty" doc:"Of the source. Required for a URL."`
}

// Image is an image as the agent reports it.
type Image struct {
	Status
	Source       string `json:"source" doc:"Without any credentials or query."`
	SHA256       string `json:"sha256,omitempty"`
	Bytes        int64  `json:"bytes" doc:"The source's size, once known."`
	BytesDone    int64  `json:"bytes_done"`
	VirtualBytes int64  `json:"virtual_bytes" doc:"The size of the disk that a guest sees."`
}

// WarmImageRequest boots an image once and saves it, so that VMs of the same shape can be restored instead of booted.
type WarmImageRequest struct {
	Name   string `json:"name"`
	Image  string `json:"image"`
	Memory int    `json:"memory,omitempty" doc:"In MiB; 512 by default."`
	CPUs   int    `json:"cpus,omitempty" doc:"1 by default."`
	UEFI   bool   `json:"uefi,omitempty"`
}

// WarmImage is a warm image as the agent reports it. It is creating again while a spoilt state is replaced.
type WarmImage struct {
	Status
	Image         string `json:"image"`
	Memory        int    `json:"memory"`
	CPUs          int    `json:"cpus"`
	UEFI          bool   `json:"uefi"`
	RemadeBecause string `json:"remade_because,omitempty" doc:"Why its previous state was given up."`
}

func (c *Client) WarmImages() Collection[WarmImageRequest, WarmImage] {
	return Collection[WarmImageRequest, WarmImage]{c, "/warm-images"}
}
