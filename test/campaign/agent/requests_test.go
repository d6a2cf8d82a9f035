package campaign

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"drover/api/host"
)

// kinds are in the order in which resources depend on each other.
var kinds = []string{"/vpcs", "/subnets", "/security-groups", "/images", "/warm-images", "/vms", "/port-forwards", "/floating-ips"}

// object has the fields of any kind of resource that the campaign looks at.
type object struct {
	host.Status
	settings
	VPC, VM, Bridge, IP string
	HostPort            int `json:"host_port"`
	Interfaces          []host.Interface
}

// settings are what a PATCH changes.
type settings struct {
	NAT           bool
	DNS           json.RawMessage // a VPC's is a switch, and a subnet's a list
	Labels        map[string]string
	RemoteMembers []string `json:"remote_members"`
}

// promise is the latest that the agent has acknowledged of a resource.
type promise struct {
	object
	off, deleted bool
	// built says that it was seen at work, so that no fault excuses an error at the end.
	built bool
}

type request struct{ method, path, body string }

func (r *run) living(kind string) (found []object) {
	for _, key := range slices.Sorted(maps.Keys(r.promised)) {
		if p := r.promised[key]; path.Dir(key) == kind && !p.deleted {
			found = append(found, p.object)
		}
	}
	return found
}

// nextRequest prefers what can succeed. Names are few, so that they are used again and clash.
func (r *run) nextRequest() request {
	n := r.IntN(2)
	vpc, subnet, group := pick(r, r.living("/vpcs")...), pick(r, r.living("/subnets")...), pick(r, r.living("/security-groups")...)
	image, vm := pick(r, r.living("/images")...), pick(r, r.living("/vms")...)
	var choices []request
	offer := func(weight int, needs, method, path, body string, args ...any) {
		if needs != "" {
			choices = append(choices, slices.Repeat([]request{{method, path, fmt.Sprintf(body, args...)}}, weight)...)
		}
	}
	create := func(kind, needs, name, fields string, args ...any) {
		weight := 1
		if p := r.promised[kind+"/"+name]; p != nil && !p.deleted {
			weight = pick(r, 0, 0, 0, 1)
		} else if len(r.living(kind)) == 0 && kind != "/warm-images" {
			weight = 8
		}
		offer(weight, needs, "POST", kind, `{"name":"`+name+`",`+fields+`}`, args...)
	}
	numbered := func(prefix string) string { return fmt.Sprint(prefix, n) }

	disk := pick(r, `"size_gib":1`, `"path":"`+r.Path("disks/own.raw")+`"`)
	if image.Name != "" && r.IntN(2) == 0 {
		disk = `"image":"` + image.Name + `"`
	}
	groups := "[]"
	if group.Name != "" && group.VPC == subnet.VPC {
		groups = `["` + group.Name + `"]`
	}
	mode := pick(r, `"mode":"vxlan"`, `"mode":"vxlan"`, fmt.Sprintf(`"mode":"bridge","interface_ip":"10.20.%d.1"`, n))
	create("/vpcs", "nothing", pick(r, "vp-0", "vp-0", "vp-1", "vp-1", foreignNamespace), `"cidr":"10.20.0.0/16","nat":%t`, r.IntN(2) == 0)
	create("/subnets", vpc.Name, numbered("sn-"), `"vpc":%q,"cidr":"10.20.%d.0/24",%s`, vpc.Name, n, mode)
	create("/security-groups", vpc.Name, numbered("sg-"), `"vpc":%q,"ingress":[{"protocol":"tcp","group":"sg-%d"}]`, vpc.Name, n)
	create("/images", "nothing", numbered("im-"), `"source":%q`, r.Path("disks/base.raw"))
	create("/vms", subnet.Name, numbered("vm-"), `"memory":32,"interfaces":[{"subnet":%q,"primary":true,"security_groups":%s}],"storage":[{"dev":"vda",%s}]`, subnet.Name, groups, disk)
	create("/port-forwards", vm.Name, numbered("pf-"), `"vm":%q,"host_port":%d`, vm.Name, 22220+n)
	create("/floating-ips", vm.Name, numbered("fi-"), `"vm":%q,"ip":"192.0.2.4%d"`, vm.Name, n)
	if r.IntN(3) == 0 {
		create("/warm-images", image.Name, "warm", `"image":%q,"memory":48`, image.Name)
	}
	offer(1, vpc.Name, "PATCH", "/vpcs/"+vpc.Name, `{"nat":%t,"dns":%t}`, r.IntN(2) == 0, r.IntN(2) == 0)
	offer(1, group.Name, "PATCH", "/security-groups/"+group.Name, `{"remote_members":["10.99.0.%d"]}`, 100+r.IntN(100))
	offer(1, vm.Name, "PATCH", "/vms/"+vm.Name, `{"labels":{"n":"%d"}}`, r.Int())
	if vm.Name != "" {
		offer(1, vm.Name, "PATCH", "/vms/"+vm.Name, `{"security_groups":{%q:%s}}`, vm.Interfaces[0].IP, groups)
	}
	offer(4, vm.Name, "POST", "/vms/"+vm.Name+pick(r, "/stop", "/stop?force=true", "/start", "/start", "/reboot"), "")
	for _, kind := range kinds {
		name := pick(r, r.living(kind)...).Name
		offer(1, name, "DELETE", kind+"/"+name+pick(r, "", "?force=true"), "")
	}
	q := pick(r, choices...)
	// Half of the deletions and power requests wait their turn, or on a slow machine nearly all would be refused.
	if patient := r.IntN(2) == 0; patient && q.body == "" && q.kind() != "/warm-images" {
		want := map[bool]host.State{false: host.Running, true: host.Stopped}[r.promised[q.target()].off]
		r.Request("GET", fmt.Sprint(q.target(), "?timeout=5&wait=", want), "")
	}
	return q
}

func (r *run) call(q request) (status int, reply []byte, err error) {
	out, err := http.NewRequestWithContext(r.Context(), q.method, r.URL+q.path, strings.NewReader(q.body))
	require.NoError(r.T, err)
	out.Header.Set("Authorization", "Bearer "+r.Token())
	in, err := r.HTTP.Do(out)
	if err != nil {
		return 0, nil, err
	}
	defer in.Body.Close()
	reply, err = io.ReadAll(in.Body)
	return in.StatusCode, reply, err
}

func (r *run) send(q request) {
	status, reply, err := r.call(q)
	require.NoError(r.T, err)
	r.record(q, status, reply)
}

func (r *run) record(q request, status int, reply []byte) {
	if status >= http.StatusBadRequest {
		r.note(fmt.Sprint("refused with ", status), q, strings.TrimSpace(string(reply)))
		require.True(r.T, status < http.StatusInternalServerError || strings.Contains(string(reply), "no space left"), "%s", reply)
		return
	}
	var o object
	require.NoError(r.T, json.Unmarshal(reply, &o))
	action, _, _ := strings.Cut(strings.TrimPrefix(q.path, q.target()), "?")
	r.note("acknowledged "+q.method+" "+q.kind()+strings.TrimPrefix(action, q.kind()), q, o.ID, o.State)
	r.promise(q, o)
}

func (q request) kind() string { return "/" + strings.Split(q.path, "/")[1] }

// target is the path of the resource that the request is about.
func (q request) target() string {
	var named struct{ Name string }
	if q.path == q.kind() {
		_ = json.Unmarshal([]byte(q.body), &named) // we wrote it
	} else {
		named.Name, _, _ = strings.Cut(strings.Split(q.path, "/")[2], "?")
	}
	return q.kind() + "/" + named.Name
}

func (r *run) promise(q request, o object) {
	key := q.target()
	if q.path == q.kind() {
		require.True(r.T, r.promised[key] == nil || r.promised[key].deleted, "%s was lost, or is doubled", key)
		r.promised[key] = &promise{}
	}
	p := r.promised[key]
	p.object = o
	switch {
	case q.method == "DELETE":
		p.deleted = true
		for _, child := range r.promised {
			child.deleted = child.deleted || q.kind() == "/vms" && child.VM == o.Name
		}
	case strings.Contains(q.path, "/stop"), strings.Contains(q.path, "/start"):
		p.off, p.built = strings.Contains(q.path, "/stop"), true
	}
}

// resolve learns what became of a request that got no answer. Either outcome is right.
func (r *run) resolve(q request) {
	key := q.target()
	o, exists := r.snapshot()[key]
	switch p := r.promised[key]; {
	case q.path == q.kind():
		if exists && (p == nil || p.ID != o.ID) {
			r.promise(q, o)
		}
	case q.method == "DELETE":
		if !exists || o.State == host.Deleting {
			r.promise(q, p.object)
		}
	case q.method == "PATCH":
		r.promise(q, o)
	default:
		r.send(q) // the state does not show which power is wanted, and asking twice is safe
	}
}

// snapshot is every resource, by path.
func (r *run) snapshot() map[string]object {
	all := map[string]object{}
	for _, kind := range kinds {
		_, reply, err := r.call(request{method: "GET", path: kind})
		require.NoError(r.T, err)
		var objects []object
		require.NoError(r.T, json.Unmarshal(reply, &objects))
		for _, o := range objects {
			key := kind + "/" + o.Name
			all[key] = o
			if p := r.promised[key]; p != nil && p.ID == o.ID && o.State == host.Running {
				p.built = true
			}
		}
	}
	return all
}

// giveUpWarmImages is needed because a blank guest never answers, so its warm image is never finished.
func (r *run) giveUpWarmImages() {
	for _, o := range r.living("/warm-images") {
		r.send(request{method: "DELETE", path: "/warm-images/" + o.Name})
	}
}
