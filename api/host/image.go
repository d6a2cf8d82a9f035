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
