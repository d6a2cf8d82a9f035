package demo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"time"

	"drover/internal/pve"
	"drover/internal/wait"
)

var simReady = regexp.MustCompile(`sim\.json`)

// OnSimulator runs the demo against `drover sim`, whose VMs are real QEMU guests or scripted ones.
func OnSimulator(ctx context.Context, out io.Writer, realGuest bool) (err error) {
	drover, err := os.Executable()
	if err != nil {
		return err
	}
	s, err := newStage(out)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	play, guests := standInNode, "scripted"
	s.say("Proxmox is simulated here: `drover sim` serves its API over HTTPS.")
	if realGuest {
		play, guests = webServer, "qemu"
		s.say("The VM is a real Linux guest in QEMU, under emulation, with the real qemu-guest-agent.")
	}
	s.say("%s", play.note)

	simulator := exec.Command(drover, "sim", "--addr", "127.0.0.1:0", "--dir", s.path("sim"), "--nodes", "pve1,pve2", "--guests", guests)
	if _, err := s.start(ctx, "sim", simReady, simulator); err != nil {
		return err
	}
	var access struct {
		APIURL    string `json:"api_url"`
		CAFile    string `json:"ca_file"`
		TokenID   string `json:"token_id"`
		TokenFile string `json:"token_file"`
		Pool      string `json:"pool"`
	}
	content, err := os.ReadFile(s.path("sim/sim.json"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, &access); err != nil {
		return err
	}
	api, err := pve.New(pve.Config{URLs: []string{access.APIURL}, CAFile: access.CAFile, TokenID: access.TokenID, TokenFile: access.TokenFile})
	if err != nil {
		return err
	}
	defer api.Close()

	addr, err := s.startProvider(ctx, drover, "pve2", "{vcpu: 1, memory_mib: 256}", append([]string{
		"--proxmox-api-url", access.APIURL, "--proxmox-ca-file", access.CAFile, "--proxmox-pool", access.Pool,
		"--proxmox-token-id", access.TokenID, "--proxmox-token-file", access.TokenFile, "--nodes", "pve1,pve2",
	}, play.flags...))
	if err != nil {
		return err
	}
	if err := s.liveOnce(ctx, addr, play, throughProxmox(api)); err != nil {
		return err
	}
	s.conclude()
	return nil
}

func throughProxmox(api *pve.Client) inspector {
	return func(ctx context.Context, ref, command string) (string, error) {
		vm, err := pve.ParseVM(ref)
		if err != nil {
			return "", err
		}
		pid, err := api.Exec(ctx, vm, []string{"/bin/sh", "-c", command}, "")
		for err == nil {
			var status pve.ExecStatus
			if status, err = api.ExecStatus(ctx, vm, pid); err != nil || status.Exited != 0 {
				return status.Stdout, err
			}
			err = wait.Sleep(ctx, 50*time.Millisecond)
		}
		return "", err
	}
}
