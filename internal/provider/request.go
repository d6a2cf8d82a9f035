package provider

import (
	"errors"
	"fmt"
	"time"
)

// Limits on what a caller can make the provider hold.
const (
	MaxBlobBytes     = 1 << 20
	MaxMetadataBytes = 128 << 10
	MaxMetadataKeys  = 1024
	// MaxNameBytes applies to machine, shard and cluster ids.
	MaxNameBytes       = 1024
	maxMarksPerMachine = 256
	maxUnlisted        = 10_000
)

// Why a request is refused. Any other error means that it could not be saved.
var (
	ErrInvalid    = errors.New("invalid request")
	ErrFenced     = errors.New("stale fencing token")
	ErrNotFound   = errors.New("no such machine")
	ErrWrongState = errors.New("wrong state")
)

// Request asks for a transition.
type Request struct {
	Kind      Kind
	MachineID string
	Token     Token
	// For Configure:
	Cluster  string
	Blob     []byte
	Metadata map[string]string
	// For Drain:
	Grace time.Duration
}

// Get returns one machine. It waits out a save of it that is under way, which spares a caller who polls the next poll.
func (p *Provider) Get(id string) (*Machine, error) {
	if err := checkMachineID(id); err != nil {
		return nil, err
	}
	defer p.lock(id)()
	m := p.fleet.get(id)
	if m == nil || m.State == unlisted {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	return m, nil
}

// Begin saves and starts a transition, or recognises a repeat of the last one. The result's Last.ID is the operation id.
func (p *Provider) Begin(req Request) (*Machine, error) {
	if err := checkMachineID(req.MachineID); err != nil {
		return nil, err
	}
	if len(req.Token.Shard) > MaxNameBytes {
		return nil, fmt.Errorf("%w: shard_id is longer than %d bytes", ErrInvalid, MaxNameBytes)
	}
	m, err := p.begin(req)
	if errors.Is(err, ErrNotFound) {
		p.forgetOldMarks()
	}
	return m, err
}

func (p *Provider) begin(req Request) (*Machine, error) {
	defer p.lock(req.MachineID)()
	m := p.copyOf(req.MachineID)
	fenced := req.Token != Token{}
	if fenced {
		var err error
		if m.Marks, err = fence(m.Marks, req.Token); err != nil {
			return nil, err
		}
	}

	starts, refusal := judge(m, req)
	if starts {
		p.enter(m, req)
	}
	var err error
	switch {
	case starts && req.Kind == Create:
		err = p.saveCreate(m)
	case starts && req.Kind == Configure:
		err = p.save(m, p.sealBlob(m, req.Blob))
	case starts:
		err = p.save(m)
	case fenced: // the mark moves even when the call is refused
		err = p.saveMarks(m)
	}
	if err != nil {
		return nil, err
	}
	if refusal != nil {
		return nil, refusal
	}
	if starts {
		p.launch(m, m.Last.Deadline)
	}
	return m, nil
}

// judge says whether a request starts a transition. With no refusal either, it is a repeat.
func judge(m *Machine, req Request) (starts bool, refusal error) {
	if m.State == unlisted {
		return false, fmt.Errorf("%w: %q", ErrNotFound, m.ID)
	}
	if err := req.checkArguments(); err != nil {
		return false, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	switch path := paths[req.Kind]; {
	case m.State == path.from:
		return true, nil
	case m.State == Failed:
		return false, fmt.Errorf("%w: %s has failed: %s", ErrWrongState, m.ID, m.LastError)
	case m.Last.Kind != req.Kind:
		return false, fmt.Errorf("%w: %s needs a machine that is %s, and %s is %s", ErrWrongState, req.Kind, path.from, m.ID, m.State)
	case req.Kind == Configure && req.Cluster != m.Cluster:
		return false, fmt.Errorf("%w: %s belongs to cluster %q; drain it first", ErrWrongState, m.ID, m.Cluster)
	}
	return false, nil
}

// enter puts m at the start of the requested transition.
func (p *Provider) enter(m *Machine, req Request) {
	now, limit := time.Now(), p.cfg.Timeouts.of(req.Kind)
	if req.Kind == Drain && p.cfg.ReimageOnDrain {
		limit += p.cfg.Timeouts.Delete + p.cfg.Timeouts.Create
	}
	m.State = paths[req.Kind].via
	m.Last = Transition{Kind: req.Kind, ID: p.newOperationID(), Started: now, Deadline: now.Add(limit), Grace: req.Grace}
	switch req.Kind {
	case Create:
		m.CreatedBy = m.Last.ID
	case Configure:
		m.Cluster, m.Metadata = req.Cluster, req.Metadata
	}
}

func checkMachineID(id string) error {
	switch {
	case id == "":
		return fmt.Errorf("%w: the machine id is empty", ErrInvalid)
	case len(id) > MaxNameBytes:
		return fmt.Errorf("%w: the id is longer than %d bytes", ErrNotFound, MaxNameBytes)
	}
	return nil
}

func (req Request) checkArguments() error {
	metadataBytes := 0
	for key, value := range req.Metadata {
		metadataBytes += len(key) + len(value)
	}
	switch {
	case req.Kind == Configure && req.Cluster == "":
		return errors.New("cluster_id is empty")
	case len(req.Cluster) > MaxNameBytes:
		return fmt.Errorf("cluster_id is longer than %d bytes", MaxNameBytes)
	case len(req.Blob) > MaxBlobBytes:
		return fmt.Errorf("bootstrap_blob has %d bytes, and the limit is %d", len(req.Blob), MaxBlobBytes)
	case len(req.Metadata) > MaxMetadataKeys:
		return fmt.Errorf("shard_metadata has %d keys, and the limit is %d", len(req.Metadata), MaxMetadataKeys)
	case metadataBytes > MaxMetadataBytes:
		return fmt.Errorf("shard_metadata has %d bytes, and the limit is %d", metadataBytes, MaxMetadataBytes)
	case req.Grace < 0:
		return errors.New("grace_period_seconds is negative")
	}
	return nil
}
