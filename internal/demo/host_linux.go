package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"drover/api/host"
	"drover/internal/pve/sim/qemuguest"
)

var agentReady = regexp.MustCompile(`msg="serving the API" addr=(\S+)`)

// OnHost runs the demo against drover-agent, in namespaces that leave this machine as it was.
func OnHost(ctx context.Context, out io.Writer) error {
	if os.Geteuid() != 0 {
		return errors.New("drover-agent needs root; without it, run `drover demo --sim`")
	}
	drover, err := os.Executable()
	if err != nil {
		return err
	}
	agent, err := findAgent(drover)
	if err != nil {
		return err
	}
	image, err := qemuguest.FindImage("")
	if err != nil {
		return err
	}
	dir := sandboxDir()
	if dir == "" {
		return rerunInSandbox(ctx, out)
	}
	if err := furnishSandbox(dir); err != nil {
		return err
	}
	s := &stage{dir: dir, out: out}
	defer s.stop()
	s.say("Nothing is simulated here: drover-agent makes a VPC and boots a Linux guest in QEMU, under emulation.")
	s.say("It all runs in network, mount and process namespaces of its own, which go when the demo ends.")
	s.say("%s", webServer.note)

	client, err := s.startAgent(ctx, agent, filepath.Dir(image))
	if err != nil {
		return err
	}
	hosts := fmt.Sprintf("agents: [{zone: here, url: %q, token_file: data/token}]\nimages: {tiny: {source: %q}}\n", client.URL, image)
	if err := s.show("hosts.yaml", hosts); err != nil {
		return err
	}
	addr, err := s.startProvider(ctx, drover, "here", "{vcpu: 1, memory_mib: 256}",
		append([]string{"--provider", "demo", "--hosts", s.path("hosts.yaml")}, webServer.flags...))
	if err != nil {
		return err
	}
	if err := s.liveOnce(ctx, addr, webServer, throughAgent(client)); err != nil {
		return err
	}
	if left, err := client.VMs().List(ctx); err != nil {
		return err
	} else if len(left) > 0 {
		return fmt.Errorf("VM %s is still there", left[0].Name)
	}
	s.conclude()
	return nil
}

func (s *stage) show(name, content string) error {
	s.say("\n$ cat %s\n%s", s.path(name), indent(content))
	return os.WriteFile(s.path(name), []byte(content), 0o600)
}

func (s *stage) startAgent(ctx context.Context, program, imageDir string) (*host.Client, error) {
	config := fmt.Sprintf("run_dir: run\nnetns_dir: netns\ndatabase: {path: data}\nstorage: {allowed_dirs: [%q]}\nqemu: {accel: tcg}\n", imageDir)
	if err := s.show("agent.yml", config); err != nil {
		return nil, err
	}
	match, err := s.start(ctx, "agent", agentReady, exec.Command(program, "--config", s.path("agent.yml")))
	if err != nil {
		return nil, err
	}
	token, err := os.ReadFile(s.path("data/token"))
	return &host.Client{URL: "http://" + match[1], Token: func() string { return strings.TrimSpace(string(token)) }}, err
}

func throughAgent(client *host.Client) inspector {
	return func(ctx context.Context, ref, command string) (string, error) {
		_, name, _ := strings.Cut(ref, "/")
		result, err := client.Exec(ctx, host.Ref{Name: name}, host.ExecRequest{Argv: []string{"/bin/sh", "-c", command}})
		return result.Stdout, err
	}
}

func findAgent(drover string) (string, error) {
	for _, name := range []string{filepath.Join(filepath.Dir(drover), "drover-agent"), "drover-agent"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("no drover-agent beside this program or on PATH; run make build")
}
