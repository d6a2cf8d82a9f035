package cloud

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/cli/ui"
)

var images = &kind[host.ImageRequest, host.Image]{
	name: "image", noun: "an image", short: "Manage an agent's disk images", collection: (*host.Client).Images,
	columns: []string{"SIZE", "DISK", "SOURCE"},
	row: func(i host.Image) []string {
		size := ui.Bytes(i.Bytes)
		if i.State == host.Creating {
			size = ui.Bytes(i.BytesDone) + " of " + size
		}
		return []string{size, ui.Bytes(i.VirtualBytes), i.Source}
	},
	example: "debian --source https://example.com/debian.qcow2 --sha256 DIGEST",
	flags: func(cmd *cobra.Command) func(string) (host.ImageRequest, error) {
		var r host.ImageRequest
		cmd.Flags().StringVar(&r.Source, "source", "", "a URL, or a file in the agent's storage.allowed_dirs; put a URL with credentials in $DROVER_IMAGE_CREATE_SOURCE")
		cmd.Flags().StringVar(&r.SHA256, "sha256", "", "the source's checksum; required for a URL")
		ui.Require(cmd, "source")
		return named(&r, &r.Name)
	},
	size: func(i host.Image) (done, total int64) { return i.BytesDone, i.Bytes },
}

var warmImages = &kind[host.WarmImageRequest, host.WarmImage]{
	name: "warm-image", noun: "a warm image", short: "Manage an agent's saved boots", collection: (*host.Client).WarmImages,
	columns: []string{"IMAGE", "CPUS", "MEMORY"},
	row: func(w host.WarmImage) []string {
		return []string{w.Image, strconv.Itoa(w.CPUs), fmt.Sprint(w.Memory, " MiB")}
	},
	example: "debian-small --image debian --memory 1024",
	flags: func(cmd *cobra.Command) func(string) (host.WarmImageRequest, error) {
		var r host.WarmImageRequest
		cmd.Flags().StringVar(&r.Image, "image", "", "the image to boot")
		shapeFlags(cmd, &r.CPUs, &r.Memory, &r.UEFI)
		ui.Require(cmd, "image")
		return named(&r, &r.Name)
	},
}

func shapeFlags(cmd *cobra.Command, cpus, memory *int, uefi *bool) {
	cmd.Flags().IntVar(cpus, "cpus", 1, "virtual processors")
	cmd.Flags().IntVar(memory, "memory", 512, "memory in MiB")
	cmd.Flags().BoolVar(uefi, "uefi", false, "boot by UEFI instead of BIOS")
}
