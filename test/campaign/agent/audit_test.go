package campaign

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/api/host"
)

var patrolCount = regexp.MustCompile(`(?m)^drover_agent_watchdog_runs_total (\d+)$`)

func (r *run) patrols() int {
	_, page := r.Request("GET", "http://"+r.MetricsAddr+"/metrics", "")
	count, err := strconv.Atoi(patrolCount.FindStringSubmatch(page)[1])
	require.NoError(r.T, err)
	return count
}

// settle returns the resources once the agent has had nothing to do for a whole round of its watchdog.
func (r *run) settle() map[string]object {
	deadline := time.Now().Add(*patience)
	for goal := r.patrols() + 2; ; time.Sleep(200 * time.Millisecond) {
		done := r.patrols() >= goal
		all := r.snapshot()
		busy := r.unsettled(all)
		if busy == nil && done {
			return all
		}
		if busy != nil {
			require.True(r.T, time.Now().Before(deadline), "stuck: %s", busy)
			goal = r.patrols() + 2
		}
	}
}

func (r *run) unsettled(all map[string]object) (busy []string) {
	for key, o := range all {
		p := r.promised[key]
		require.NotNil(r.T, p, "%s was never acknowledged", key)
		broken := o.State == host.Failed && p.built && !p.deleted
		if broken || o.Drift != nil || !slices.Contains([]host.State{host.Running, host.Stopped, host.Failed}, o.State) {
			busy = append(busy, fmt.Sprintf("%s %+v", key, o.Status))
		}
	}
	return busy
}

func (r *run) audit(all map[string]object) {
	r.auditPromises(all)
	r.auditHost(all)
	r.requireForeignersUntouched()
	require.False(r.T, r.T.Failed())
}

// excused are the failures that need no fault: two VMs cannot share a disk, and a failed parent fails its children.
var excused = regexp.MustCompile(`Failed to (get|lock)|in use|is error: `)

func (r *run) auditPromises(all map[string]object) {
	for key, p := range r.promised {
		o, exists := all[key]
		switch {
		case !exists:
			assert.True(r.T, p.deleted, "%s was acknowledged and is gone", key)
		case o.State == host.Failed:
			r.note("left in error by a fault, with a cause", key, o.Error)
			r.T.Log("in error:", key, o.Error)
			assert.NotEmpty(r.T, o.Error, key)
			assert.True(r.T, r.harmed || excused.MatchString(o.Error), "%s failed with no fault: %s", key, o.Error)
		default:
			assert.False(r.T, p.deleted, "%s was deleted and is %s", key, o.State)
			assert.Equal(r.T, p.ID, o.ID, key)
			assert.Equal(r.T, p.settings, o.settings, key)
			assert.Equal(r.T, p.Interfaces, o.Interfaces, key)
			assert.Equal(r.T, p.off, o.State == host.Stopped, "%s is %s", key, o.State)
		}
	}
}

// auditHost compares what the agent says with what the kernel shows.
func (r *run) auditHost(all map[string]object) {
	onHost := r.Sh("ip -brief address; nft list ruleset")
	inVPC := map[string]string{}
	filtered := map[string]bool{} // a VPC has no filter until it has a subnet
	running, wantDirs := 0, []string{}
	for key, o := range all {
		if path.Dir(key) == "/vpcs" && o.State == host.Running {
			inVPC[o.Name] = r.ShInVPC(o.Name, "ip -brief link show up; nft list ruleset")
		}
		if path.Dir(key) == "/subnets" && o.State == host.Running {
			filtered[o.VPC] = true
		}
	}
	for key, o := range all {
		up := o.State == host.Running
		halfDeleted := o.State == host.Failed && strings.Contains(o.Error, "delete it")
		switch kind := path.Dir(key); {
		case kind == "/vms" && o.State != host.Failed:
			wantDirs = append(wantDirs, o.ID)
			if up {
				running++
				assert.Len(r.T, r.ChildrenLike("guest="+o.Name), 1, "QEMUs of %s", key)
				assert.Regexp(r.T, o.Interfaces[0].Tap+` .*LOWER_UP`, inVPC[all["/subnets/"+o.Interfaces[0].Subnet].VPC], key)
			}
		case kind == "/vms" && halfDeleted:
			if _, err := os.Stat(r.Path("data/vms", o.ID)); err == nil {
				wantDirs = append(wantDirs, o.ID)
			}
		case kind == "/vpcs" && up && o.NAT:
			assert.Contains(r.T, onHost, "drvnat-"+o.ID, key)
		case kind == "/subnets" && up:
			assert.Contains(r.T, inVPC[o.VPC], o.Bridge+" ", key)
		case kind == "/security-groups" && up && o.RemoteMembers != nil && filtered[o.VPC]:
			assert.Contains(r.T, inVPC[o.VPC], o.RemoteMembers[0], key)
		case kind == "/port-forwards" && up:
			assert.Contains(r.T, onHost, fmt.Sprint(o.HostPort), key)
		case kind == "/floating-ips" && up:
			assert.Contains(r.T, onHost, o.IP+"/32", key)
		}
	}
	for n := range 2 {
		if _, exists := all[fmt.Sprint("/port-forwards/pf-", n)]; !exists {
			assert.NotContains(r.T, onHost, fmt.Sprint(22220+n))
		}
		if _, exists := all[fmt.Sprint("/floating-ips/fi-", n)]; !exists {
			assert.NotContains(r.T, onHost, fmt.Sprint("192.0.2.4", n))
		}
	}
	assert.Len(r.T, r.ChildrenLike("qemu-system"), running)
	assert.LessOrEqual(r.T, len(r.ChildrenLike("vpc-services")), len(inVPC))
	assert.ElementsMatch(r.T, wantDirs, strings.Fields(r.Sh("ls "+r.Path("data/vms"))))
}

// deleteEverything does not wait between deletions, and is interrupted too.
func (r *run) deleteEverything() {
	keys := slices.Sorted(maps.Keys(r.snapshot()))
	for _, kind := range slices.Backward(kinds) {
		for _, key := range keys {
			if path.Dir(key) != kind {
				continue
			}
			r.send(request{method: "DELETE", path: key + "?force=true"})
			require.True(r.T, r.promised[key].deleted, "%s cannot be deleted", key)
			if r.IntN(8) == 0 {
				time.Sleep(r.moment())
				pick(r, r.kill, r.kill, r.reboot)()
			}
		}
	}
	for _, key := range keys {
		status, reply := r.Request("GET", key+"?wait=deleted", "")
		require.Equal(r.T, http.StatusNotFound, status, "%s: %s", key, reply)
	}
	require.Empty(r.T, r.Children())
	require.Equal(r.T, r.bare, r.hostNetwork())
	require.ElementsMatch(r.T, []string{"data/agent.db", "data/agent.db.key", "data/token", "netns/" + foreignNamespace},
		strings.Fields(r.Sh("cd "+r.Dir+"; find data run netns -not -type d")))
	r.requireForeignersUntouched()
}
