package campaign

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/host/netns"
)

const foreignNamespace = "vp-theirs"

func (r *run) fault(harmful bool) {
	r.snapshot()
	faults := []func(){r.kill, r.killInMidRequest, r.killInMidRequest, r.reboot}
	if harmful {
		faults = append(faults, r.killChild, r.killChild, r.killChild, r.killChild, r.drift, r.drift, r.drift, r.fillDisk)
	}
	pick(r, faults...)()
}

func (r *run) kill() {
	r.note("fault: kill -9")
	if r.IntN(3) == 0 {
		r.note("fault: kill -9 while starting")
		r.Kill()
		r.Launch()
		time.Sleep(r.moment())
	}
	r.Start()
}

func (r *run) killInMidRequest() {
	q, agent := r.nextRequest(), r.Process
	r.note("fault: kill -9 around a request", q)
	timer := time.AfterFunc(r.moment()/8, agent.Kill)
	defer timer.Stop()
	status, reply, err := r.call(q)
	agent.Wait()
	r.Start()
	if err == nil {
		r.record(q, status, reply)
		return
	}
	r.note("unanswered", q)
	r.resolve(q)
}

func (r *run) reboot() {
	r.note("fault: host reboot")
	r.requireForeignersUntouched()
	r.Reboot()
	r.addForeigners()
	r.Start()
}

func (r *run) killChild() {
	program := pick(r, "qemu-system", "qemu-system", "vpc-services")
	if r.ChildrenLike(program) == nil {
		program = "vpc-services"
	}
	if pid := pick(r, r.ChildrenLike(program)...); pid != 0 && syscall.Kill(pid, syscall.SIGKILL) == nil {
		r.note("fault: killed "+program, pid)
		r.harmed = true
	}
}

// drift breaks something of the agent's. It is no fault if that does not exist just then.
func (r *run) drift() {
	vpc := pick(r, r.living("/vpcs")...)
	anyLink := `link=$(ip -brief link | grep -oE '^` + pick(r, "tap", "br-", "vx-", "up-", "out-") + `[^@ ]*' | head -1); `
	drift := pick(r, []struct {
		name, command string
		onHost        bool
	}{
		// Replacing a tap takes a guest that gives up its NIC, which a blank one never does.
		{"link deleted", strings.Replace(anyLink, "^tap", "^br-", 1) + "ip link del dev $link", false},
		{"link down", anyLink + "ip link set dev $link down", false},
		{"addresses flushed", anyLink + "ip address flush dev $link", false},
		{"VPC's firewall flushed", "nft flush ruleset", false},
		{"host's table deleted", "nft delete table ip drover", true},
		{"host's link deleted", "ip link del drvnat-" + vpc.ID, true},
		{"namespace's name removed", fmt.Sprintf("umount -l %s; rm %[1]s", r.Path("netns", vpc.Name)), true},
	}...)
	ns, err := netns.Open(r.Path("netns"), vpc.Name)
	if err != nil {
		return
	}
	defer ns.Close()
	if drift.onHost {
		ns = r.Namespace
	}
	r.harmed = true
	if netns.Do(ns, exec.Command("sh", "-ec", drift.command).Run) == nil {
		r.note("fault: drift, "+drift.name, drift.command)
	}
}

func (r *run) fillDisk() {
	r.note("fault: full disk")
	r.harmed = true
	ballast := r.Path("data/ballast")
	require.ErrorIs(r.T, os.WriteFile(ballast, make([]byte, 16<<20), 0o600), syscall.ENOSPC)
	for range 5 {
		r.send(r.nextRequest())
		time.Sleep(r.moment())
	}
	switch r.IntN(3) {
	case 0:
		r.note("fault: start on a full disk")
		r.kill()
	case 1:
		r.note("fault: start on a full disk")
		r.reboot()
	}
	time.Sleep(r.moment())
	require.NoError(r.T, os.Remove(ballast))
}

// addForeigners gives the host things of others, with names like the agent's.
func (r *run) addForeigners() {
	r.Sh(`echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6 || true; echo 0 >/proc/sys/net/ipv4/ip_forward
		ip link add br-000000 up type bridge; ip address add 192.0.2.1/24 dev br-000000
		ip link add dv-theirs master br-000000 up type veth peer tap-theirs
		nft 'add table ip theirs; add chain ip theirs input; add rule ip theirs input tcp dport 7 drop'`)
	ns, err := netns.New()
	require.NoError(r.T, err)
	defer ns.Close()
	require.NoError(r.T, netns.Bind(ns, r.Path("netns"), foreignNamespace, ""))
	r.ShInVPC(foreignNamespace, "ip link add br-0 type bridge; ip address add 10.20.0.1/24 dev br-0")
}

func (r *run) foreigners() string {
	return r.ShInVPC(foreignNamespace, "ip -brief address; nft list ruleset") + r.Sh(`nft list table ip theirs
		ip -o link | grep -oE '(dv|tap)-theirs@[^ ]* <[^>]*>' | sed s/NO-CARRIER,//
		ip -brief link show master br-000000 | grep -o '^dv-theirs'; ip -4 -o address show br-000000 | cut -d' ' -f2-
		cd `+r.Path("disks")+`; stat -c '%n %a %u' *; cksum *`)
}

func (r *run) hostNetwork() string {
	return r.Sh("nft list ruleset; ip rule; ip route | sed 's/linkdown //'; ip -brief link | cut -d' ' -f1; cat /proc/sys/net/ipv4/ip_forward")
}

func (r *run) requireForeignersUntouched() {
	require.Equal(r.T, r.foreign, r.foreigners())
}
