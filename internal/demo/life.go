package demo

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"drover/api/capacity"
	"drover/internal/cli/remote"
	"drover/internal/mirror"
	"drover/internal/tlsconf"
	"drover/internal/wait"
)

// script is what the demo asks of its guest.
type script struct {
	note      string
	bootstrap string
	flags     []string
	// look is run in the guest after each step, to show that the state is true.
	look string
}

const fetchGreeting = "wget -qO- http://127.0.0.1:8080/"

var webServer = script{
	note: "There is no Kubernetes cluster here. The bootstrap starts a web server in the guest instead,\n" +
		"and readiness and drain are overridden with real checks of that server.",
	bootstrap: `#!/bin/sh -e
mkdir -p /tmp/www
echo "hello from a bootstrapped guest" >/tmp/www/index.html
httpd -p 127.0.0.1:8080 -h /tmp/www
`,
	flags: []string{"--ready-command", fetchGreeting, "--drain-command", "killall httpd && sleep 1 && ! " + fetchGreeting},
	look:  "uname -sr; " + fetchGreeting + " 2>&1",
}

var standInNode = script{
	note: "The guest is scripted: it interprets the bootstrap without running anything on this machine,\n" +
		"and a stand-in kubectl answers for readiness and drain.",
	bootstrap: "#!/bin/sh -e\necho 'hello from a bootstrapped guest' >/tmp/greeting\n",
	look:      "cat /tmp/greeting 2>&1",
}

// inspector runs a shell command in the VM with a host reference, past the provider.
type inspector func(ctx context.Context, ref, command string) (output string, err error)

var providerReady = regexp.MustCompile(`msg="serving CapacityProvider" addr=(\S+)`)

// startProvider offers one small machine in a zone, and returns the gRPC address.
func (s *stage) startProvider(ctx context.Context, drover, zone, instanceType string, flags []string) (string, error) {
	for name, content := range map[string]string{
		"types.yaml":     "demo: " + instanceType,
		"offerings.yaml": "- {instance_type: demo, count: 1, zone: " + zone + "}",
	} {
		if err := os.WriteFile(s.path(name), []byte(content+"\n"), 0o600); err != nil {
			return "", err
		}
	}
	args := append([]string{
		"provider", "--addr", "127.0.0.1:0", "--metrics-addr", "", "--state", s.path("provider.db"),
		"--instance-types", s.path("types.yaml"), "--offerings", s.path("offerings.yaml"),
	}, flags...)
	match, err := s.start(ctx, "provider", providerReady, exec.Command(drover, args...))
	if err != nil {
		return "", err
	}
	return match[1], nil
}

// liveOnce makes BigFleet's four calls, and fails unless each ends in the state it should.
func (s *stage) liveOnce(ctx context.Context, addr string, play script, inspect inspector) error {
	conn, err := remote.Dial(addr, tlsconf.Files{})
	if err != nil {
		return err
	}
	defer conn.Close()
	client := capacity.NewCapacityProviderClient(conn)
	list, err := client.List(ctx, &capacity.ListFilter{})
	if err != nil {
		return err
	}
	id := list.GetMachines()[0].GetId()

	for _, step := range []struct {
		title string
		goal  capacity.MachineState
		call  func() (*capacity.TransitionAck, error)
	}{
		{"Create " + id, capacity.MachineState_MACHINE_STATE_IDLE, func() (*capacity.TransitionAck, error) {
			return client.Create(ctx, &capacity.CreateRequest{MachineId: id})
		}},
		{"Configure it with this bootstrap:\n" + indent(play.bootstrap), capacity.MachineState_MACHINE_STATE_CONFIGURED, func() (*capacity.TransitionAck, error) {
			return client.Configure(ctx, &capacity.ConfigureRequest{MachineId: id, ClusterId: "demo", BootstrapBlob: []byte(play.bootstrap)})
		}},
		{"Drain it", capacity.MachineState_MACHINE_STATE_IDLE, func() (*capacity.TransitionAck, error) {
			return client.Drain(ctx, &capacity.DrainRequest{MachineId: id, GracePeriodSeconds: 10})
		}},
		{"Delete it", capacity.MachineState_MACHINE_STATE_SPECULATIVE, func() (*capacity.TransitionAck, error) {
			return client.Delete(ctx, &capacity.DeleteRequest{MachineId: id})
		}},
	} {
		s.say("\n==> %s", step.title)
		began := time.Now()
		ack, err := step.call()
		if err != nil {
			return err
		}
		m, err := awaitChange(ctx, client, ack.GetMachine())
		if err != nil {
			return err
		}
		s.say("  %s -> %s in %.1f s", mirror.StateName(ack.GetMachine().GetState()), mirror.StateName(m.GetState()), time.Since(began).Seconds())
		if m.GetState() != step.goal {
			return fmt.Errorf("%s is %s: %s", id, mirror.StateName(m.GetState()), m.GetLastError())
		}
		if ref := m.GetHost().GetRef(); ref != "" {
			seen, err := inspect(ctx, ref, play.look)
			if err != nil {
				return fmt.Errorf("look into %s: %w", ref, err)
			}
			s.say("  in the guest %s: %s\n%s", ref, play.look, indent(seen))
		}
	}
	return nil
}

func awaitChange(ctx context.Context, client capacity.CapacityProviderClient, from *capacity.Machine) (*capacity.Machine, error) {
	for {
		m, err := client.Get(ctx, &capacity.MachineRef{Id: from.GetId()})
		if err != nil || m.GetState() != from.GetState() {
			return m, err
		}
		if err := wait.Sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func indent(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    ")
}
