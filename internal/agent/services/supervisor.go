//go:build linux

package services

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/guest/dns"
	"drover/internal/host/netns"
	"drover/internal/host/process"
)

const (
	// A helper that takes longer than answerTimeout over a question is hung.
	answerTimeout = 3 * time.Second
	// workTimeout is for starting and for changes.
	workTimeout  = 30 * time.Second
	stopPatience = time.Second
	programName  = "drover-agent"
)

// supervisor is the agent's hold on one VPC's helper.
type supervisor struct {
	manager *Manager
	home    home
	log     *slog.Logger
	// dns says whether the helper should serve DNS, for which it gets sockets when it starts.
	dns bool

	watched *process.Process
	unwatch context.CancelFunc
	// silentAt spares a round of checks from waiting for a hung helper once for each guest.
	silentAt time.Time
}

func (s *supervisor) call(ctx context.Context, question request, file *os.File) (response, error) {
	return s.callWithin(ctx, workTimeout, question, file)
}

func (s *supervisor) callWithin(ctx context.Context, timeout time.Duration, question request, file *os.File) (response, error) {
	var answer response
	err := exchange(ctx, s.home.path(agentSocket), timeout, question, file, &answer)
	if err == nil && answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return answer, err
}

// ask changes nothing. It fails unless the helper runs, answers, and is the one that would be started now.
func (s *supervisor) ask(ctx context.Context, question request) (response, error) {
	running, err := process.Find(s.home.path(pidFile))
	if err != nil {
		return response{}, fmt.Errorf("the helper of vpc %s: %w", s.home.vpc, err)
	}
	s.watch(running)
	hung := fmt.Errorf("helper process %d does not answer within %s", running.Pid(), answerTimeout)
	if time.Since(s.silentAt) < answerTimeout {
		return response{}, hung
	}
	answer, err := s.callWithin(ctx, answerTimeout, question, nil)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.silentAt = time.Now()
		return response{}, hung
	} else if err != nil {
		return response{}, err
	}
	return answer, s.checkIdentity(answer.Identity)
}

func (s *supervisor) checkIdentity(helper identity) error {
	config := s.manager.config
	namespace, err := inode(filepath.Join(config.NetnsDir, s.home.vpc))
	switch {
	case helper.Version != protocolVersion:
		return fmt.Errorf("the helper speaks version %d, and this agent %d", helper.Version, protocolVersion)
	case helper.Backend != config.Backend:
		return fmt.Errorf("the helper runs backend %s, and the configuration says %s", helper.Backend, config.Backend)
	case helper.DNS != s.dns:
		return fmt.Errorf("the helper has dns %t, and the vpc %t", helper.DNS, s.dns)
	case err != nil || helper.Namespace != namespace:
		return fmt.Errorf("the helper is in a namespace that is no longer netns %s", s.home.vpc)
	}
	return nil
}

func inode(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return stat.Ino, err
}

func (s *supervisor) ensureRunning(ctx context.Context) error {
	_, trouble := s.ask(ctx, request{})
	if trouble == nil {
		return s.ensureLog(ctx)
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	namespace, err := netns.Open(s.manager.config.NetnsDir, s.home.vpc)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if !errors.Is(trouble, process.ErrNotRunning) {
		s.log.Warn("replacing the DHCP and metadata helper", "reason", trouble)
	}
	if err := s.stop(ctx); err != nil {
		return err
	}
	if err = s.start(ctx, namespace); err == nil || ctx.Err() != nil {
		return err
	}
	// A helper that lost its pid file may hold the ports.
	if err := errors.Join(s.stop(ctx), s.killStrays(ctx)); err != nil {
		return err
	}
	return s.start(ctx, namespace)
}

func (s *supervisor) ensureLog(ctx context.Context) error {
	path := s.home.path(logFile)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = s.call(ctx, request{Log: true}, file)
	return err
}

func (s *supervisor) start(ctx context.Context, namespace *os.File) error {
	started, err := s.spawn(namespace)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; the agent's binary must be executable by everyone (chmod 755)", err)
	} else if err != nil {
		return err
	}
	// A helper has taken its ports before it answers.
	if _, err := s.call(ctx, request{}, nil); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		_ = started.Stop(ctx, stopPatience)
		path := s.home.path(logFile)
		log, _ := os.ReadFile(path)
		return fmt.Errorf("the helper did not start (%w); %s ends: %s", err, path, lastLine(log))
	}
	s.watch(started)
	s.log.Info("DHCP and metadata helper started", "pid", started.Pid(), "uid", s.home.uid)
	return nil
}

func lastLine(log []byte) string {
	text := strings.TrimSpace(string(log))
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// args name the home only so that people, and killStrays, can tell helpers apart.
func (s *supervisor) args() []string { return []string{HelperCommand, s.home.dir} }

func (s *supervisor) spawn(namespace *os.File) (*process.Process, error) {
	dir, err := os.Open(s.home.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	listener, err := listen(s.home.path(agentSocket))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	var sockets []*os.File
	if s.dns {
		if sockets, err = dns.HostSockets(); err != nil {
			return nil, err
		}
	}
	for _, socket := range sockets {
		defer socket.Close()
	}
	return process.Start(s.home.path(pidFile), s.home.path(logFile), process.Spec{
		Path: process.Self, Name: programName, Args: s.args(), Namespace: namespace, UID: s.home.uid,
		Env:   append([]string{dnsmasqVariable + "=" + s.manager.dnsmasq, fmt.Sprint(dnsVariable, "=", s.dns)}, frugalRuntime...),
		Files: append([]*os.File{dir, listener}, sockets...),
	})
}

func (s *supervisor) watch(running *process.Process) {
	if s.watched != nil && *s.watched == *running {
		return
	}
	ctx, cancel := context.WithCancel(s.manager.open)
	s.watched, s.unwatch = running, cancel
	s.manager.watchers.Go(func() {
		defer cancel()
		if running.Wait(ctx) != nil || ctx.Err() != nil {
			return
		}
		s.log.Warn("the DHCP and metadata helper ended", "pid", running.Pid(), "log", s.home.path(logFile))
		if onExit := s.manager.config.OnExit; onExit != nil {
			onExit(s.home.vpc)
		}
	})
}

func (s *supervisor) stop(ctx context.Context) error {
	running, err := process.Find(s.home.path(pidFile))
	if errors.Is(err, process.ErrNotRunning) {
		running = s.watched
	} else if err != nil {
		return err
	}
	if s.watched != nil {
		s.unwatch()
	}
	s.watched, s.silentAt = nil, time.Time{}
	if running == nil {
		return nil
	}
	return running.Stop(ctx, stopPatience)
}

// killStrays ends helpers of this home that no pid file names.
func (s *supervisor) killStrays(ctx context.Context) error {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, notPid := strconv.Atoi(entry.Name()); notPid == nil && s.isHelper(pid) {
			err = errors.Join(err, s.killStray(ctx, pid))
		}
	}
	return err
}

func (s *supervisor) isHelper(pid int) bool {
	var stat unix.Stat_t
	if unix.Stat(fmt.Sprint("/proc/", pid), &stat) != nil || stat.Uid != s.home.uid {
		return false
	}
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return string(command) == programName+"\x00"+strings.Join(s.args(), "\x00")+"\x00"
}

func (s *supervisor) killStray(ctx context.Context, pid int) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return fmt.Errorf("opening stray helper %d: %w", pid, err)
	}
	defer unix.Close(pidfd)
	// Only now is the pid pinned to one process.
	if !s.isHelper(pid) {
		return nil
	}
	if err := unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("killing stray helper %d: %w", pid, err)
	}
	for ctx.Err() == nil {
		if ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 100); ended > 0 {
			return nil
		}
	}
	return ctx.Err()
}
