package sim

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzPropertyString(f *testing.F) {
	f.Add("ceph:vm-100-disk-0,size=10G,iothread=1", "size", "20G", "")
	f.Add("virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=", "tag", "7", "bridge")
	f.Fuzz(func(t *testing.T, value, key, to, other string) {
		if key == "" || key == other || strings.ContainsAny(key, ",=") || strings.Contains(to, ",") {
			t.Skip()
		}
		changed := withProperty(value, key, to)
		require.Equal(t, to, property(changed, key))
		require.Equal(t, property(value, other), property(changed, other))
	})
}

func FuzzSize(f *testing.F) {
	for _, seed := range []string{"10G", "1.5T", "4096", "0K", "99999999999T", "-1G", "NaN", "G1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size := parseSize(text)
		require.GreaterOrEqual(t, size, int64(0))
		require.Equal(t, size, parseSize(formatSize(size)))
	})
}

func FuzzFormAndJSONAgree(f *testing.F) {
	f.Add("command", "sh -c 'a; b & c'", "100%+é")
	f.Fuzz(func(t *testing.T, name, first, second string) {
		sent := url.Values{name: {first, second}}
		require.Equal(t, args(sent), parseForm(sent.Encode()))

		body, err := json.Marshal(sent)
		require.NoError(t, err)
		var valid args // Marshal replaces what is not UTF-8
		require.NoError(t, json.Unmarshal(body, &valid))
		parsed, err := parseJSON(body, args{})
		require.NoError(t, err)
		require.Equal(t, valid, parsed)
	})
}

// FuzzCalls sends an administrator's calls, one a line. None may end the simulator, or leave a drive without its volume.
func FuzzCalls(f *testing.F) {
	const clone = "POST VM/9000/clone newid=100&pool=drover\n"
	f.Add(clone + "PUT VM/100/config scsi1=local-lvm:1.5,ssd=1&net1=e1000,bridge=vmbr0,tag=7&memory=current=64&tags=a;b\nPOST VM/100/migrate target=pve2")
	f.Add(clone + "PUT VM/100/resize disk=scsi0&size=%2B1G\nPOST VM/100/status/start\nPOST VM/100/agent/file-write file=/f&content=eA==&encode=0\nGET VM/100/agent/file-read?file=/f&offset=1")
	f.Add("POST VM vmid=100&virtio0=file=ceph:2&ide2=ceph:cloudinit\nPOST VM/100/template\nPOST VM/100/clone {\"newid\":101,\"full\":true,\"storage\":\"local-lvm\"}\nDELETE VM/100")
	f.Add(clone + "POST /cluster/ha/resources sid=vm:100\nPOST VM/100/status/shutdown timeout=1\nDELETE VM/100?purge=1")
	f.Add("PUT /cluster/options next-id=lower=200,upper=300&user-tag-access=user-allow=list\nGET /cluster/nextid\nGET /nodes/pve1/tasks?start=1&limit=0")
	f.Add("POST /pools poolid=a/b\nPUT /pools poolid=a/b&vms=9000&storage=ceph&allow-move=1\nPUT /access/acl path=/pool/a/b&roles=NoAccess&users=drover@pve\nGET /access/permissions")
	f.Add("POST VM vmid=100&scsi0=serial=ceph:1,ceph:1")
	f.Fuzz(func(t *testing.T, calls string) {
		synctest.Test(t, func(t *testing.T) {
			c, err := Start(Config{InProcess: true})
			require.NoError(t, err)
			defer c.Close()
			for line := range strings.SplitSeq(calls, "\n") {
				send(t, c, strings.Replace(line, "VM", "/nodes/pve1/qemu", 1))
				time.Sleep(time.Second)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, v := range c.vms {
				for _, d := range v.config.disks() {
					require.True(t, d.iso() || !newDisk.MatchString(d.volume), "%s: %s still asks for a new volume", d.key, d.value)
				}
			}
		})
	})
}

// send makes the call "METHOD PATH BODY", if HTTP can carry it.
func send(t *testing.T, c *Cluster, line string) {
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, c.URL()+path, strings.NewReader(body))
	if err != nil {
		return
	}
	req.Header.Set("Authorization", "PVEAPIToken="+c.AdminToken().Value())
	if strings.HasPrefix(body, "{") {
		req.Header.Set("Content-Type", "application/json")
	}
	reply, err := c.RoundTrip(req)
	if err != nil {
		return // the calls may have made a fault
	}
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	require.True(t, reply.Header.Get("Content-Type") != jsonType || json.Valid(content), "%s", content)
}
