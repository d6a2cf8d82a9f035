package agent

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

// impatient spares tests the wait for guests that ignore the power button.
const impatient = "dispatcher: {timeout_seconds: 0}\n"

func TestRequestsOfTwoWork(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "socat")
	h := rig.NewHost(t)
	h.Sh("ip link add br-000000 up type bridge; qemu-img create -q -f qcow2 " + h.Path("disks/cart.qcow2") + " 1M")
	h.Config = impatient + "interfaces: {vms: br-000000}\nworker: {count: 4, buffer_size: 100}\nadmin: {enabled: false, port: 9091}"
	h.Start()
	_, list := h.Request("GET", "/vms", "")
	require.JSONEq(t, "[]", list)

	// Children are posted at once, while their parents are still being created.
	for _, post := range [][2]string{
		{"/vpcs", `{"name":"vp-shop","cidr":"10.20.0.0/16","from_a_later_version":1}`},
		{"/subnets", `{"name":"sn-front","vpc":"vp-shop","mode":"vxlan","vxlan_id":2001,"iface_type":"vms",
			"interface_ip":"10.20.1.1","cidr":"10.20.1.0/24","default_route":true,"gateway":"10.20.1.254"}`},
		{"/vms", `{"name":"i-cart","memory":32,"metadata":{"sshkey":"ssh-ed25519 AAAA","password":"$6$salt$hash","user_data":"c2VjcmV0"},
			"interfaces":[{"subnet":"sn-front","ip":"10.20.1.10","primary":true}],"storage":[{"path":"` + h.Path("disks/cart.qcow2") + `","dev":"vda"}]}`},
	} {
		status, reply := h.Request("POST", post[0], post[1])
		require.Equal(t, http.StatusAccepted, status, reply)
		require.Contains(t, reply, `"state":"creating"`)
		status, reply = h.Request("POST", post[0], post[1])
		require.Equal(t, http.StatusConflict, status)
		require.Contains(t, reply, "already exists")
	}
	has := func(path, fields string) {
		var got, want map[string]json.RawMessage
		_, reply := h.Request("GET", path+"?wait=running", "")
		require.NoError(t, json.Unmarshal([]byte(reply), &got))
		require.NoError(t, json.Unmarshal([]byte(fields), &want))
		for key, value := range want {
			require.JSONEq(t, string(value), string(got[key]), key)
		}
		require.NotContains(t, got, "metadata")
	}
	has("/vms/i-cart", `{"name":"i-cart","state":"running","metadata_port":"80","memory":32,"cpus":1,"uefi":false}`)
	has("/vpcs/vp-shop", `{"name":"vp-shop","state":"running","cidr":"10.20.0.0/16"}`)
	has("/subnets/sn-front", `{"state":"running","vpc":"vp-shop","mode":"vxlan","vxlan_id":2001,"local_iface":"br-000000",
		"interface_ip":"10.20.1.1","cidr":"10.20.1.0/24","default_route":true,"gateway":"10.20.1.254"}`)
	probe := h.Sh(`echo '{"verb":"probe","mac":"00:22:33:00:00:0A"}' | socat - UNIX-CONNECT:` + h.Path("run/dhcp/vp-shop_br-front.sock"))
	require.Contains(t, probe, `["169.254.169.254/32 via 10.20.1.1","10.20.0.0/16 via 10.20.1.1","0.0.0.0/0 via 10.20.1.254"]`)
	_, metrics := h.Request("GET", "http://"+h.MetricsAddr+"/metrics", "")
	require.Contains(t, metrics, `syonad_vms_total{state="running"} 1`)
	require.Contains(t, metrics, `syonad_subnets_total{state="error"} 0`)
	_, openAPI := h.Request("GET", "/openapi.json", "")
	require.Contains(t, openAPI, `"/vms/{name}/exec"`)
	stored, err := os.ReadFile(h.Path("data/agent.db"))
	require.NoError(t, err)
	require.NotRegexp(t, `c2VjcmV0|\$6\$salt`, string(stored)+h.Log())

	// Parents may be deleted as soon as their children are on the way out.
	for _, path := range []string{"/vms/i-cart", "/subnets/sn-front", "/vpcs/vp-shop"} {
		status, reply := h.Request("DELETE", path, "")
		require.Equal(t, http.StatusAccepted, status, reply)
		require.Contains(t, reply, `"state":"deleting"`)
	}
	status, _ := h.Request("GET", "/vpcs/vp-shop?wait=deleted", "")
	require.Equal(t, http.StatusNotFound, status)
	require.Zero(t, h.Stop())
	requireNothingLeft(t, h, "br-000000")
}

func TestWhatCanBeKnownIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "interfaces: {ghost: br-none, wire: lo}\ncapacity: {memory_mib: 100}")
	h.Sh("ip link add foreign type vxlan id 77 dstport 4789; cd " + h.Dir + "; qemu-img create -q -f qcow2 disks/a 1M; cp disks/a outside; ln -s ../outside disks/link; mkdir -p netns; touch netns/taken")
	used := h.Network("a")
	h.Network("b")
	first := rig.BlankVM("first", "sn-a")
	first.Storage[0] = host.Disk{Dev: "vda", Path: h.Path("disks/a")}
	require.Equal(t, "10.20.1.2", rig.Make(h, h.VMs(), first).Interfaces[0].IP)

	subnet := func(fields string) string {
		return `POST /subnets {"name":"sn-x","vpc":"vp-a","cidr":"10.20.2.0/24",` + fields + `}`
	}
	vm := func(fields string) string {
		if !strings.Contains(fields, "storage") {
			fields += `,"storage":[{"dev":"vda","size_gib":1}]`
		}
		return `POST /vms {"name":"x","memory":32,"interfaces":[{"subnet":"sn-a","primary":true}],` + fields + `}`
	}
	nic := func(fields string) string {
		return vm(`"interfaces":[{"subnet":"sn-a","primary":true,` + fields + `}]`)
	}
	disk := func(path string) string { return vm(`"storage":[{"dev":"vda","path":"` + h.Path(path) + `"}]`) }
	for request, want := range map[string]string{
		`POST /vpcs {"name":`:                                "400 invalid request body",
		`POST /vpcs {"name":7}`:                              "400 invalid request body",
		`POST /vpcs {"cidr":"10.0.0.0/8"}`:                   "400 name is required",
		`POST /vpcs {"name":"../x","cidr":"10.0.0.0/8"}`:     "400 name",
		`POST /vpcs {"name":"x","cidr":"10.0.0.1/8"}`:        "400 cidr 10.0.0.1/8 has host bits set",
		`POST /vpcs {"name":"x","cidr":"169.254.0.0/24"}`:    "400 cidr",
		`POST /vpcs {"name":"taken","cidr":"10.0.0.0/8"}`:    "409 name: a network namespace",
		`PATCH /vpcs/vp-a {"peers":["host2"]}`:               "400 peers[0]",
		`PUT /vpcs {}`:                                       "405 method not allowed",
		`GET /vpcs/none`:                                     "404 vpc not found",
		`GET /vpcs/vp-a?id=other`:                            "404 vpc not found",
		`GET /vpcs/vp-a?wait=soon`:                           "400 query.wait",
		`GET /nothing`:                                       "404 resource not found",
		`DELETE /vpcs/vp-a`:                                  `409 subnet "sn-a" must be deleted before deleting vpc "vp-a"`,
		`DELETE /subnets/sn-a`:                               `409 vm "first" must be deleted`,
		`POST /subnets {"name":"sn-x"}`:                      "400 name, vpc, interface_ip and cidr are required",
		subnet(`"vpc":"none"`):                               `422 vpc: vpc "none" not found`,
		subnet(`"mode":"vlan"`):                              `422 unknown subnet mode "vlan"`,
		subnet(`"cidr":"10.20.0.0/20"`):                      `409 cidr 10.20.0.0/20 overlaps 10.20.1.0/24 of subnet "sn-a"`,
		subnet(`"interface_ip":"10.20.2.255"`):               "422 interface_ip",
		subnet(`"default_route":true,"gateway":"1.2.3.4"`):   "422 gateway",
		subnet(fmt.Sprint(`"vxlan_id":`, used.VXLANID)):      "409 vxlan_id",
		subnet(`"vxlan_id":77`):                              "409 vxlan_id 77 is in use",
		subnet(`"vxlan_id":16777216`):                        "400 vxlan_id",
		subnet(`"mtu":9000`):                                 "422 mtu",
		subnet(`"iface_type":"vms"`):                         `400 iface_type "vms" is unknown; known: [ghost wire]`,
		subnet(`"iface_type":"ghost"`):                       `422 iface_type: bridge "br-none"`,
		subnet(`"mode":"bridge","interface_ip":"10.20.2.1"`): `422 iface_type: bridge "br-000000"`,
		subnet(`"mode":"bridge","interface_ip":"10.20.2.1","iface_type":"wire"`): `422 iface_type: "lo"`,
		`POST /vms {"name":"x"}`:                                                "400 name, interfaces and storage are required",
		vm(`"name":"` + strings.Repeat("x", 64) + `"`):                          "400 name",
		vm(`"metadata":{"user_data":"no!"}`):                                    "400 metadata.user_data is not valid base64",
		vm(`"metadata":{"password":"hunter2"}`):                                 "400 metadata.password must be a crypt hash",
		vm(`"memory":69`):                                                       "409 memory: this host has no room for 69 MiB",
		vm(`"interfaces":[{"subnet":"sn-a","primary":true},{"subnet":"sn-b"}]`): "422 interfaces[1].subnet",
		vm(`"storage":[{"dev":"hda","size_gib":1}]`):                            "400 storage[0].dev",
		vm(`"storage":[{"dev":"vda","image":"none"}]`):                          "422 storage[0].image",
		nic(`"primary":false`):                                                  "400 exactly one interface must be primary",
		nic(`"ip":"10.20.1.2"`):                                                 `409 interfaces[0].ip 10.20.1.2 is in use by vm "first"`,
		nic(`"ip":"10.20.1.1"`):                                                 "409 interfaces[0].ip",
		nic(`"ip":"10.20.9.9"`):                                                 "422 interfaces[0].ip",
		nic(`"mac":"00:22:33:00:00:02"`):                                        "409 interfaces[0].mac",
		nic(`"allowed_sources":["10.0.0.0/8"]`):                                 "409 interfaces[0].allowed_sources[0]",
		disk("disks/none"):                                                      "422 storage[0].path",
		disk("outside"):                                                         "422 storage[0].path",
		disk("disks/link"):                                                      "422 storage[0].path",
		disk("disks/a"):                                                         "409 storage[0].path",
		vm(`"labels":{"a":"` + strings.Repeat("x", 5<<20) + `"}`):               "413 ",
	} {
		parts := strings.SplitN(request+" ", " ", 3)
		status, reply := h.Request(parts[0], parts[1], strings.TrimSpace(parts[2]))
		var refusal host.Error
		require.NoError(t, json.Unmarshal([]byte(reply), &refusal), reply)
		got := fmt.Sprint(status, " ", refusal.Message)
		assert.True(t, strings.HasPrefix(got, want), "%.200s\ngot  %.300s\nwant %s", request, got, want)
	}
	vms, err := h.VMs().List(h.Context())
	require.NoError(t, err)
	require.Len(t, vms, 1)

	// This guest ignores the power button, so its deletion lasts until it is forced.
	_, err = h.VMs().Delete(h.Context(), host.Ref{Name: "first"})
	require.NoError(t, err)
	_, err = h.VMs().Delete(h.Context(), host.Ref{Name: "first"})
	require.EqualError(t, err, `vm "first" cannot be deleted while deleting`)
	_, err = h.DestroyVM(h.Context(), host.Ref{Name: "first"})
	require.NoError(t, err)
	rig.Await(h, h.VMs(), "first", host.Deleted)
}

func TestLongestNamesThatDifferOnlyAtTheEnd(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient)
	for _, end := range []string{"1", "2"} {
		name := strings.Repeat("n", 59) + end
		require.FileExists(t, h.Network(name).DHCPSocket)
		rig.Make(h, h.VMs(), rig.BlankVM("vm-"+name, "sn-"+name))
	}
	require.Len(t, h.ChildrenLike("qemu-system"), 2)
}

func TestClosedByDefault(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	require.Equal(t, "http://127.0.0.1:8080", h.URL)
	info, err := os.Stat(h.Path("data/token"))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
	generated := h.Token()
	list := func(token string) error {
		client := *h.Client
		client.Token = func() string { return token }
		_, err := client.VPCs().List(h.Context())
		return err
	}
	require.NoError(t, list(generated))
	require.Equal(t, http.StatusUnauthorized, host.StatusOf(list("")))
	require.NoError(t, os.WriteFile(h.Path("data/token"), []byte("\ufeffa-token-of-our-own\r\n"), 0o600))
	require.Equal(t, http.StatusUnauthorized, host.StatusOf(list(generated)))
	require.NoError(t, list("a-token-of-our-own"))
	require.NotContains(t, h.Log(), generated)

	h.Kill()
	h.API = "{address: 0.0.0.0}"
	h.Launch()
	require.Equal(t, 1, h.Wait())
	require.Contains(t, h.Log(), "api.tls.cert")

	ca := rig.NewCA(t)
	served := ca.Issue(t)
	h.API = fmt.Sprintf("{address: 0.0.0.0, auth: none, tls: {cert: %s, key: %s, client_ca: %s}}", served.CertFile, served.KeyFile, ca.CertFile)
	h.Start()
	h.URL = "https://127.0.0.1:8080"
	for _, own := range [][]tls.Certificate{nil, {ca.Issue(t).Certificate}} {
		h.HTTP.Transport = &http.Transport{DialContext: h.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: ca.Pool(), Certificates: own}}
		require.Equal(t, own != nil, list("") == nil)
	}

	h.API = "{auth: none}"
	h.Start()
	require.NoError(t, list(""))
	request, err := http.NewRequest(http.MethodPost, h.URL+"/vpcs", strings.NewReader(`{"name":"x","cidr":"10.0.0.0/8"}`))
	require.NoError(t, err)
	request.Header.Set("Origin", "https://page.example")
	reply, err := h.HTTP.Do(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	require.Equal(t, http.StatusForbidden, reply.StatusCode)
}
