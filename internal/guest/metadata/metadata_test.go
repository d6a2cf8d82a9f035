package metadata

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// serve puts the instances at 127.0.0.1, 127.0.0.2 and so on.
func serve(t testing.TB, instances ...Instance) *Server {
	files := fstest.MapFS{}
	var guests []Guest
	for i, instance := range instances {
		documents, err := instance.Documents()
		require.NoError(t, err)
		for name, content := range documents {
			files[instance.Name+"/"+name] = &fstest.MapFile{Data: content}
		}
		guests = append(guests, Guest{instance.Name, instance.ID, []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 1)})}})
	}
	server := NewServer(files, slog.New(slog.DiscardHandler))
	server.SetGuests(guests)
	return server
}

func get(server *Server, from int, path string) string {
	request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	request.URL.Path, request.RemoteAddr = path, fmt.Sprintf("127.0.0.%d:1000", from)
	request.Header.Set("X-Forwarded-For", "127.0.0.3")
	server.ServeHTTP(response, request)
	return fmt.Sprint(response.Code, " ", response.Body)
}

func TestEachGuestGetsItsOwn(t *testing.T) {
	server := serve(t, Instance{Name: "absent", ID: "a-1"}, Instance{Name: "empty", UserData: []byte{}}, Instance{Name: "given", UserData: []byte("\x1f\x8b\n\n")})
	assert.Equal(t, "200 #cloud-config\n{}\n", get(server, 1, "/user-data"))
	assert.Equal(t, "200 ", get(server, 2, "/user-data"))
	assert.Equal(t, "200 \x1f\x8b\n\n", get(server, 3, "/latest/user-data"))
	assert.Equal(t, "404 no VM has the address 127.0.0.4\n", get(server, 4, "/user-data"))
	assert.Equal(t, "200 ", get(server, 1, "/vendor-data"))
	assert.Equal(t, "200 instance-id: a-1\nlocal-hostname: absent\n", get(server, 1, "/latest/meta-data/"))
	assert.Equal(t, "200 a-1", get(server, 1, "/latest/meta-data/instance-id"))
}

func TestUserDataLimit(t *testing.T) {
	_, err := Instance{UserData: make([]byte, MaxUserData+1)}.Documents()
	assert.ErrorContains(t, err, "the limit is 1048576")
}

func TestRequestRateIsPerGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, Instance{Name: "a"}, Instance{Name: "b"})
		for range requestBurst {
			require.Equal(t, "200 ", get(server, 1, "/vendor-data"))
		}
		assert.Equal(t, "429 too many requests\n", get(server, 1, "/vendor-data"))
		assert.Equal(t, "200 ", get(server, 2, "/vendor-data"))
		time.Sleep(time.Second)
		assert.Equal(t, "200 ", get(server, 1, "/vendor-data"))
	})
}

func TestConnectionsAndHeadersAreBounded(t *testing.T) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	server := serve(t, Instance{Name: "a"})
	go func() { _ = server.Serve(listener) }()
	ask := func(header string) (net.Conn, string) {
		conn, err := net.Dial("tcp4", listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "GET /meta-data HTTP/1.1\r\nHost: x\r\nX: %s\r\n\r\n", header)
		status, _ := bufio.NewReader(conn).ReadString('\n')
		return conn, status
	}
	var held net.Conn
	var status string
	for range maxConnections {
		held, status = ask("")
		require.Contains(t, status, "200")
	}
	_, status = ask("")
	assert.Empty(t, status)
	held.Close()
	assert.Eventually(t, func() bool {
		_, status := ask(strings.Repeat("x", 9<<10))
		return strings.Contains(status, "431")
	}, 30*time.Second, 10*time.Millisecond)
}

func FuzzVendorDataKeepsText(f *testing.F) {
	f.Add("ssh-ed25519 AAAA me: #here", "")
	f.Add("key\nruncmd: [reboot]\u2028\"", "$6$salt$*hash")
	f.Fuzz(func(t *testing.T, key, hash string) {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(hash) {
			return
		}
		documents, err := Instance{SSHKey: key, PasswordHash: hash}.Documents()
		require.NoError(t, err)
		require.True(t, strings.HasPrefix(string(documents["vendor-data"]), "#cloud-config\n"))
		var read map[string][]account
		require.NoError(t, yaml.Unmarshal(documents["vendor-data"], &read))
		require.Equal(t, map[string][]account{"users": {{
			"syonad", "/bin/bash", "ALL=(ALL) NOPASSWD:ALL", hash == "", quoted(hash), []quoted{quoted(key)},
		}}}, read)
	})
}

func FuzzNoPathReachesAnotherGuest(f *testing.F) {
	for _, path := range []string{"/b/user-data", "/../b/user-data", "/latest/meta-data/../../b/user-data"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		server := serve(t, Instance{Name: "a"}, Instance{Name: "b", ID: "secret", UserData: []byte("secret")})
		require.NotContains(t, get(server, 1, path), "secret")
	})
}
