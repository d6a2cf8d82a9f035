package dhcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const maxLine = 64 << 10

// Request is one line sent to a control socket.
type Request struct {
	Verb   string  `json:"verb"`
	Subnet *Subnet `json:"subnet,omitempty"`
	Host   *Host   `json:"host,omitempty"`
	MAC    string  `json:"mac,omitempty"`
}

// Response is the line that answers it.
type Response struct {
	OK     bool   `json:"ok"`
	Error  string `json:"error,omitempty"`
	State  *State `json:"state,omitempty"`
	Digest string `json:"digest,omitempty"`
	Lease  *Lease `json:"lease,omitempty"`
	Served bool   `json:"served"`
}

// Control answers requests until the connection ends.
func (t *Table) Control(conn io.ReadWriter) {
	in, out := bufio.NewReader(conn), json.NewEncoder(conn)
	for {
		line, readErr := readLine(in)
		if len(line) > maxLine || len(bytes.TrimSpace(line)) > 0 {
			response, err := t.answer(line)
			if response.OK = err == nil; err != nil {
				response.Error = err.Error()
			}
			if out.Encode(response) != nil {
				return
			}
		}
		if readErr != nil {
			return
		}
	}
}

// readLine consumes a whole line, but stops collecting it once it is past maxLine.
func readLine(in *bufio.Reader) (line []byte, err error) {
	for {
		part, err := in.ReadSlice('\n')
		if len(line) <= maxLine {
			line = append(line, bytes.TrimSuffix(part, []byte("\n"))...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

func (t *Table) answer(line []byte) (Response, error) {
	if len(line) > maxLine {
		return Response{}, fmt.Errorf("malformed request: longer than %d bytes", maxLine)
	}
	var request Request
	if err := json.Unmarshal(line, &request); err != nil {
		return Response{}, fmt.Errorf("malformed request: %w", err)
	}
	switch request.Verb {
	case "set-subnet":
		return Response{}, t.setSubnet(request.Subnet)
	case "set-host":
		return Response{}, t.setHost(request.Host)
	case "del-host":
		return Response{}, t.deleteHost(request.MAC)
	case "get-state":
		state := t.State()
		return Response{State: &state, Digest: state.Digest()}, nil
	case "probe":
		return t.probe(request.MAC)
	}
	return Response{}, fmt.Errorf("unknown verb %q", request.Verb)
}

func (t *Table) setSubnet(subnet *Subnet) error {
	if subnet == nil {
		return errors.New("set-subnet requires a subnet")
	}
	if err := subnet.check(); err != nil {
		return err
	}
	return t.change(func(s State) State { return State{Subnet: subnet, Hosts: s.Hosts} })
}

func (t *Table) setHost(given *Host) error {
	if given == nil {
		return errors.New("set-host requires a host")
	}
	host, err := given.normalised()
	if err != nil {
		return err
	}
	return t.change(func(s State) State { return s.with(host) })
}

func (t *Table) deleteHost(given string) error {
	mac, err := normalMAC(given)
	if err != nil {
		return err
	}
	return t.change(func(s State) State { return s.without(mac) })
}

func (t *Table) probe(given string) (Response, error) {
	mac, err := normalMAC(given)
	if err != nil {
		return Response{}, err
	}
	state := t.State()
	if state.Subnet == nil {
		return Response{}, errors.New("subnet is not configured")
	}
	lease, reserved := state.Lease(mac)
	if !reserved {
		return Response{}, nil
	}
	return Response{Lease: &lease, Served: true}, nil
}
