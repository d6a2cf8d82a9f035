package scripted

import (
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	maxFileBytes = 16 << 20
	maxDiskBytes = 64 << 20
	maxFiles     = 8192
	devNull      = "/dev/null"
)

// disk is a file system without links, whose only user is root. Its methods take resolved paths.
type disk struct {
	mu    sync.Mutex
	files map[string]*file
	used  int
}

type file struct {
	mode     fs.FileMode
	modified time.Time
	data     []byte // only ever appended to or replaced, so readers may keep it
	utility  string // the built-in program that this file stands for
	removed  bool
}

func newDisk() *disk {
	d := &disk{files: map[string]*file{}}
	for _, dir := range strings.Fields("/ /dev /etc /home /opt /proc /root /run /tmp /usr/bin /usr/local/bin /usr/local/sbin /var/lib /var/log /var/tmp") {
		_ = d.mkdirAll(dir, 0o755) // nothing can be in the way yet
	}
	d.files["/root"].mode = fs.ModeDir | 0o700
	d.files["/tmp"].mode = fs.ModeDir | fs.ModeSticky | 0o777
	d.files[devNull] = &file{mode: fs.ModeDevice | fs.ModeCharDevice | 0o666}
	for name := range utilities {
		d.files["/usr/bin/"+name] = &file{mode: 0o755, utility: name}
	}
	d.install("/etc/os-release", "ID=scripted\nNAME=\"Drover scripted guest\"\n", 0o644)
	d.install(kubeletConfig, "apiVersion: v1\nkind: Config\n", 0o600)
	return d
}

// resolve makes a path absolute, and follows the links that a Debian system has at the top.
func resolve(dir, name string) string {
	if !path.IsAbs(name) {
		name = dir + "/" + name
	}
	name = path.Clean(name)
	for _, link := range [][2]string{{"/bin", "/usr/bin"}, {"/sbin", "/usr/bin"}, {"/usr/sbin", "/usr/bin"}, {"/var/run", "/run"}} {
		if within(name, link[0]) {
			return link[1] + name[len(link[0]):]
		}
	}
	return name
}

func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// afterPowerLoss copies the disk, less what /run holds.
func (d *disk) afterPowerLoss() *disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := &disk{files: map[string]*file{}}
	for name, f := range d.files {
		if !strings.HasPrefix(name, "/run/") {
			kept := *f
			kept.data = slices.Clip(f.data)
			next.files[name], next.used = &kept, next.used+len(f.data)
		}
	}
	return next
}

// install puts a system file in place, unless a script has wrecked the way to it.
func (d *disk) install(name, content string, mode fs.FileMode) {
	if d.mkdirAll(path.Dir(name), 0o755) == nil {
		_ = d.write(name, []byte(content), mode)
	}
}

func (d *disk) stat(name string) (fileInfo, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, ok := d.files[name]
	if !ok {
		return fileInfo{}, syscall.ENOENT
	}
	return fileInfo{name, *f}, nil
}

func (d *disk) isDir(name string) bool {
	info, err := d.stat(name)
	return err == nil && info.IsDir()
}

func (d *disk) read(name string) ([]byte, error) {
	info, err := d.stat(name)
	if info.IsDir() {
		return nil, syscall.EISDIR
	}
	return slices.Clip(info.data), err
}

// tree returns a file and all beneath it, sorted by path.
func (d *disk) tree(top string) []fileInfo {
	d.mu.Lock()
	defer d.mu.Unlock()
	var infos []fileInfo
	for name, f := range d.files {
		if within(name, top) {
			infos = append(infos, fileInfo{name, *f})
		}
	}
	slices.SortFunc(infos, func(a, b fileInfo) int { return strings.Compare(a.path, b.path) })
	return infos
}

func (d *disk) children(dir string) []fileInfo {
	return slices.DeleteFunc(d.tree(dir), func(info fileInfo) bool { return info.path == dir || path.Dir(info.path) != dir })
}

// add needs d.mu held.
func (d *disk) add(name string, mode fs.FileMode) (*file, error) {
	switch parent := d.files[path.Dir(name)]; {
	case d.files[name] != nil:
		return nil, syscall.EEXIST
	case parent == nil && name != "/":
		return nil, syscall.ENOENT
	case parent != nil && !parent.mode.IsDir():
		return nil, syscall.ENOTDIR
	case len(name) > 4096:
		return nil, syscall.ENAMETOOLONG
	case len(d.files) >= maxFiles:
		return nil, syscall.ENOSPC
	}
	d.files[name] = &file{mode: mode, modified: time.Now()}
	return d.files[name], nil
}

// create makes a file or directory that must not exist yet.
func (d *disk) create(name string, mode fs.FileMode) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, err := d.add(name, mode)
	return err
}

func (d *disk) mkdirAll(name string, mode fs.FileMode) error {
	if d.isDir(name) {
		return nil
	}
	if parent := path.Dir(name); parent != name {
		if err := d.mkdirAll(parent, mode); err != nil {
			return err
		}
	}
	if err := d.create(name, fs.ModeDir|mode); err != nil && !d.isDir(name) {
		return err
	}
	return nil
}

// open returns a writer to the end of a file, which is created if need be.
func (d *disk) open(name string, truncate bool, mode fs.FileMode) (io.Writer, error) {
	if name == devNull {
		return io.Discard, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	f, ok := d.files[name]
	switch {
	case !ok:
		var err error
		if f, err = d.add(name, mode); err != nil {
			return nil, err
		}
	case f.mode.IsDir():
		return nil, syscall.EISDIR
	case truncate:
		d.used -= len(f.data)
		f.data, f.utility = nil, ""
	}
	f.modified = time.Now()
	return appender{d, f}, nil
}

func (d *disk) write(name string, content []byte, mode fs.FileMode) error {
	w, err := d.open(name, true, mode)
	if err == nil {
		_, err = w.Write(content)
	}
	return err
}

type appender struct {
	disk *disk
	file *file
}

func (a appender) Write(p []byte) (int, error) {
	a.disk.mu.Lock()
	defer a.disk.mu.Unlock()
	switch {
	case a.file.removed:
		return len(p), nil
	case len(a.file.data)+len(p) > maxFileBytes:
		return 0, syscall.EFBIG
	case a.disk.used+len(p) > maxDiskBytes:
		return 0, syscall.ENOSPC
	}
	a.file.data, a.file.modified = append(a.file.data, p...), time.Now()
	a.disk.used += len(p)
	return len(p), nil
}

func (d *disk) chmod(name string, permissions fs.FileMode) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f, ok := d.files[name]; ok {
		f.mode = f.mode&^fs.ModePerm | permissions&fs.ModePerm
	}
}

func (d *disk) removeAll(top string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unlink(top)
}

// unlink needs d.mu held.
func (d *disk) unlink(top string) {
	for name, f := range d.files {
		if within(name, top) {
			d.used -= len(f.data)
			f.removed = true
			delete(d.files, name)
		}
	}
}

func (d *disk) rename(from, to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch parent, old := d.files[path.Dir(to)], d.files[to]; {
	case d.files[from] == nil || parent == nil || !parent.mode.IsDir():
		return syscall.ENOENT
	case within(to, from):
		return syscall.EINVAL
	case old != nil && old.mode.IsDir():
		return syscall.EISDIR
	}
	d.unlink(to)
	for _, name := range slices.Collect(maps.Keys(d.files)) {
		if within(name, from) {
			d.files[to+name[len(from):]] = d.files[name]
			delete(d.files, name)
		}
	}
	return nil
}

// fileInfo is a file as it was at one moment.
type fileInfo struct {
	path string
	file
}

func (i fileInfo) Name() string       { return path.Base(i.path) }
func (i fileInfo) Size() int64        { return int64(len(i.data)) }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return i.modified }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return &syscall.Stat_t{} }
