package pve

import (
	"encoding/json"
	"net/http"
	"net/url"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzWhatOperatorsType(f *testing.F) {
	for _, seed := range []string{"pve1", "https://PVE1:8006/api2/json/", "[fd00::1]", "pve1/100", "SHA256 Fingerprint=" + fingerprint{1}.String()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if base, err := baseURL(text); err == nil {
			if u, err := url.Parse(base); err == nil {
				require.True(t, u.Scheme == "https" && u.User == nil && u.RawQuery+u.Fragment == "", base)
			}
		}
		if sum, err := parseFingerprint(text); err == nil {
			again, err := parseFingerprint(sum.String())
			require.True(t, err == nil && again == sum)
		}
		if vm, err := ParseVM(text); err == nil {
			again, err := ParseVM(vm.String())
			require.True(t, err == nil && again == vm)
		}
		if token, err := newToken("a@pve!b", text, ""); err == nil {
			require.NotContains(t, token.secret(), "\n")
		}
	})
}

func FuzzWhatProxmoxAnswers(f *testing.F) {
	f.Add(`{"scsi0":"local:vm-1-disk-0,size=1.5G","boot":"order=scsi0;net0","net0":"virtio=02:00:00:00:00:01,bridge=vmbr0,tag=7","cores":"2"}`)
	f.Add(`{"message":"no","errors":{"vmid":"bad"}}`)
	f.Add(`UPID:pve1:0000:0000:0000:qmclone:9000:root@pam:`)
	f.Add(`"17"`)
	f.Fuzz(func(t *testing.T, body string) {
		var config VMConfig
		if json.Unmarshal([]byte(body), &config) == nil {
			config.NICs()
			if disk, found := config.BootDisk(); found {
				require.Contains(t, config.Disks(), disk)
			}
		}
		_ = json.Unmarshal([]byte(body), new(Int))
		require.NotContains(t, UPID(body).Node()+UPID(body).Type(), ":")
		message := newError(request{}, &http.Response{StatusCode: http.StatusInternalServerError}, []byte(body), "hush").Message
		require.True(t, utf8.ValidString(message) && len(message) <= maxMessageBytes+len("..."), message)
	})
}
