package agent

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"drover/api/host"
	"drover/internal/guest/metadata"
	"drover/internal/host/image"
	"drover/internal/host/qemu"
)

const (
	defaultMemoryMiB, minMemoryMiB   = 512, 16
	maxCPUs                          = 255
	maxDisks                         = 26
	maxDiskGiB                       = 64 << 10
	maxSSHKeyBytes                   = 16 << 10
	maxHashBytes, maxInstanceIDBytes = 512, 128
	maxLabelBytes                    = 256 << 10
)

// Lengths are checked apart: a counted repeat is slow to compile, and every helper process would pay for it.
var (
	validDev        = regexp.MustCompile(`^[sv]d[a-z]$`)
	cryptHash       = regexp.MustCompile(`^(\$[!-9;-~]{3,})?$`)
	validInstanceID = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9_.-]*)?$`)
)

// CreateVM stores a VM and starts to build it.
func (a *Agent) CreateVM(ctx context.Context, req host.VMRequest) (host.VM, error) {
	spec := vmSpec{MemoryMiB: cmp.Or(req.Memory, defaultMemoryMiB), CPUs: cmp.Or(req.CPUs, 1), UEFI: req.UEFI, Labels: req.Labels}
	if err := checkVM(req, spec); err != nil {
		return host.VM{}, err
	}
	secrets, err := encodeSecrets(req.Metadata)
	if err != nil {
		return host.VM{}, err
	}
	// Disks are looked at outside the lock, and judged after the name and the subnets.
	disks, diskErr := a.inspectDisks(ctx, req.Storage)
	return a.VMs.create(req.Name, func(id string) (vmSpec, error) {
		spec.Disks, spec.SealedSecrets = disks, a.sealer.Seal(secrets, id)
		spec.InstanceID = cmp.Or(req.Metadata.InstanceID, req.Name+"-"+id)
		if err := cmp.Or(a.chooseNICs(&spec, req.Interfaces), diskErr); err != nil {
			return spec, err
		}
		if err := a.claimDisks(spec.Disks); err != nil {
			return spec, err
		}
		if err := a.qemu.Usable(spec.UEFI); err != nil {
			return spec, unusable("%v", err)
		}
		spec.Boot = a.chooseBoot(req, spec)
		return spec, a.checkRoom(req.Name, spec)
	})
}

// ChangeVM stores the change.
func (a *Agent) ChangeVM(ref host.Ref, change host.VMChange) (host.VM, error) {
	return a.VMs.change(ref, func(r *record[vmSpec]) error {
		if change.Labels != nil {
			r.Spec.Labels = *change.Labels
		}
		if err := checkLabels(r.Spec.Labels); err != nil {
			return err
		}
		return a.regroup(r, change.SecurityGroups)
	})
}

func checkVM(req host.VMRequest, spec vmSpec) error {
	primaries := 0
	for _, nic := range req.Interfaces {
		if nic.Primary {
			primaries++
		}
	}
	switch {
	case req.Name == "" || len(req.Interfaces) == 0 || len(req.Storage) == 0:
		return invalid("name, interfaces and storage are required")
	case len(req.Interfaces) > qemu.MaxNICs || len(req.Storage) > maxDisks:
		return invalid("a VM has at most %d interfaces, and %d disks in storage", qemu.MaxNICs, maxDisks)
	case primaries != 1:
		return invalid("exactly one interface must be primary")
	}
	if err := checkSize(spec.MemoryMiB, spec.CPUs); err != nil {
		return err
	}
	for i, disk := range req.Storage {
		switch {
		case !validDev.MatchString(disk.Dev):
			return invalid("storage[%d].dev %.80q must be vda to vdz, or sda to sdz", i, disk.Dev)
		case slices.ContainsFunc(req.Storage[:i], func(other host.Disk) bool { return other.Dev == disk.Dev }):
			return invalid("storage[%d].dev %s is used twice", i, disk.Dev)
		case (disk.Path == "") == (disk.Image == "" && disk.SizeGiB == 0):
			return invalid("storage[%d] needs either path, or image, size_gib or both", i)
		case disk.Path != "" && !filepath.IsAbs(disk.Path):
			return invalid("storage[%d].path must be absolute", i)
		case disk.SizeGiB < 0 || disk.SizeGiB > maxDiskGiB:
			return invalid("storage[%d].size_gib must be from 1 to %d", i, maxDiskGiB)
		}
	}
	return cmp.Or(checkName(req.Name), checkLabels(req.Labels))
}

func checkSize(memoryMiB, cpus int) error {
	switch {
	case memoryMiB < minMemoryMiB:
		return invalid("memory is in MiB, and must be at least %d", minMemoryMiB)
	case cpus < 1 || cpus > maxCPUs:
		return invalid("cpus must be from 1 to %d", maxCPUs)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	size := 0
	for key, value := range labels {
		size += len(key) + len(value) + 1
	}
	if size > maxLabelBytes {
		return invalid("labels has %d bytes, and the limit is %d", size, maxLabelBytes)
	}
	return nil
}

// encodeSecrets quotes none of them in its errors.
func encodeSecrets(given host.Metadata) ([]byte, error) {
	secrets := guestSecrets{SSHKey: strings.TrimSpace(given.SSHKey), PasswordHash: strings.TrimSpace(given.Password)}
	if given.UserData != nil {
		var err error
		if secrets.UserData, err = base64.StdEncoding.DecodeString(*given.UserData); err != nil {
			return nil, invalid("metadata.user_data is not valid base64: %v", err)
		}
	}
	switch {
	case len(secrets.UserData) > metadata.MaxUserData:
		return nil, invalid("metadata.user_data has %d bytes, and the limit is %d", len(secrets.UserData), metadata.MaxUserData)
	case len(secrets.SSHKey) > maxSSHKeyBytes || strings.ContainsFunc(secrets.SSHKey, unicode.IsControl):
		return nil, invalid("metadata.sshkey must be one public key, on one line of at most %d bytes", maxSSHKeyBytes)
	case len(secrets.PasswordHash) > maxHashBytes || !cryptHash.MatchString(secrets.PasswordHash):
		return nil, invalid("metadata.password must be a crypt hash, as `openssl passwd -6` prints, never clear text")
	case len(given.InstanceID) > maxInstanceIDBytes || !validInstanceID.MatchString(given.InstanceID):
		return nil, invalid("metadata.instance_id must be at most 128 letters, digits, dots, dashes and underscores")
	}
	return json.Marshal(secrets)
}

func (a *Agent) inspectDisks(ctx context.Context, storage []host.Disk) ([]diskSpec, error) {
	var disks []diskSpec
	for i, requested := range storage {
		disk := diskSpec{Dev: requested.Dev, Path: requested.Path, Image: requested.Image, SizeGiB: requested.SizeGiB}
		if disk.Path != "" {
			info, err := a.catalogue.Allowed.Inspect(ctx, disk.Path)
			if err != nil {
				return nil, a.unusableFile(fmt.Sprintf("storage[%d].path", i), err)
			}
			disk.Own = &info
		}
		disks = append(disks, disk)
	}
	return disks, nil
}

func (a *Agent) unusableFile(field string, err error) error {
	if errors.Is(err, image.ErrNotAllowed) {
		return unusable("%s: %v; storage.allowed_dirs is %v", field, err, a.cfg.Storage.AllowedDirs)
	}
	return unusable("%s: %v", field, err)
}

// claimDisks binds disks to their images, and refuses a file that another disk writes to or reads through.
func (a *Agent) claimDisks(disks []diskSpec) error {
	for i := range disks {
		disk := &disks[i]
		if disk.Image != "" {
			base, err := a.Images.parent(fmt.Sprintf("storage[%d].image", i), disk.Image)
			if err != nil {
				return err
			}
			if disk.SizeGiB != 0 && int64(disk.SizeGiB)<<30 < base.Spec.VirtualBytes {
				return unusable("storage[%d].size_gib %d is smaller than image %q", i, disk.SizeGiB, disk.Image)
			}
			disk.ImageID = base.ID
		}
		if slices.ContainsFunc(disks[:i], disk.clashes) {
			return invalid("storage[%d].path %q is used twice", i, disk.Path)
		}
		if vm := a.VMs.first(func(r *record[vmSpec]) bool { return slices.ContainsFunc(r.Spec.Disks, disk.clashes) }); vm != nil {
			return conflict("storage[%d].path %q is in use by vm %q", i, disk.Path, vm.Name)
		}
	}
	return nil
}

func (disk *diskSpec) clashes(other diskSpec) bool {
	return disk.Own != nil && other.Own != nil && (reads(disk.Own, other.Own.Path) || reads(other.Own, disk.Own.Path))
}

func reads(disk *image.Info, path string) bool {
	return disk.Path == path || slices.ContainsFunc(disk.Backing, func(file image.Backing) bool { return file.Path == path })
}
