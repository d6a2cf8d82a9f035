package provider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/store"
)

// legacyState is the state file of BigFleet's own Proxmox provider.
type legacyState struct {
	Machines []LegacyMachine `json:"machines"`
	Fences   []struct {
		Shard    string `json:"shard_id"`
		Machine  string `json:"machine_id"`
		Epoch    int64  `json:"epoch"`
		Sequence int64  `json:"sequence"`
	} `json:"fences"`
	Ops []legacyOp `json:"ops"`
	// Rev is read only to recognise the file.
	Rev *int64 `json:"rev"`
}

// LegacyMachine is a machine of BigFleet's own provider.
type LegacyMachine struct {
	ID, State, InstanceType, Zone, Cluster, LastError string
	Host                                              struct{ Provider, Ref string }
	PricePerHour                                      float64
	Resources, Allocatable, Labels, ShardMetadata     map[string]string
}

type legacyOp struct {
	Machine string `json:"machine_id"`
	Kind    string `json:"kind"`
	ID      string `json:"operation_id"`
}

func (op legacyOp) number() int {
	n, _ := strconv.Atoi(strings.TrimPrefix(op.ID, "op-")) // an id of another form counts as the oldest
	return n
}

// lostGrace stands in for the grace period of an imported Drain. It is the longest that BigFleet gives.
const lostGrace = 10 * time.Minute

// Import turns the state file of BigFleet's own Proxmox provider into a state of ours.
func Import(content []byte) (*store.Memory, error) {
	var old legacyState
	if err := json.Unmarshal(content, &old); err != nil {
		return nil, fmt.Errorf("it is not a state file of BigFleet's provider: %w", err)
	}
	if old.Machines == nil && old.Rev == nil {
		return nil, errors.New("it is JSON, but not a state file of BigFleet's provider")
	}
	return old.convert()
}

// LegacyBackup makes a backup of what BigFleet's own provider lists as CONFIGURED. Their latest operation ids are not known.
func LegacyBackup(configured []LegacyMachine) ([]byte, error) {
	old := legacyState{Machines: configured}
	for _, m := range configured {
		old.Ops = append(old.Ops, legacyOp{Machine: m.ID, Kind: string(Configure), ID: newOperationID("")})
	}
	state, err := old.convert()
	if err != nil {
		return nil, err
	}
	return store.Backup(state)
}

func (old legacyState) convert() (*store.Memory, error) {
	latest := map[string]legacyOp{}
	for _, op := range old.Ops {
		if op.number() >= latest[op.Machine].number() {
			latest[op.Machine] = op
		}
	}

	var changes []store.Change
	machines := map[string]*Machine{}
	for _, record := range old.Machines {
		m, err := record.convert(latest[record.ID])
		if err == nil && machines[m.ID] != nil {
			err = errors.New("it is there twice")
		}
		if err != nil {
			return nil, fmt.Errorf("machine %q: %w", record.ID, err)
		}
		profile, err := m.Profile.stored()
		if err != nil {
			return nil, err
		}
		machines[m.ID], changes = m, append(changes, profile)
		if label, _, _ := strings.Cut(m.ID, "/OnDemand/"); m.occupied() {
			changes = append(changes, store.Change{Key: labelKey, Value: []byte(cmp.Or(record.Host.Provider, label))})
		}
	}
	for _, mark := range old.Fences {
		if machines[mark.Machine] == nil {
			machines[mark.Machine] = &Machine{ID: mark.Machine}
		}
		m := machines[mark.Machine]
		if marks, stale := fence(m.Marks, Token{mark.Shard, mark.Epoch, mark.Sequence}); stale == nil {
			m.Marks = marks
		}
	}
	for _, m := range machines {
		change, err := m.stored()
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	imported := &store.Memory{}
	return imported, errors.Join(store.ClaimFormat(imported, formatOwner, formatVersion), imported.Commit(changes...))
}

// convert leaves CreatedBy empty: that provider took over the VMs of earlier attempts, so the last Create may not be the one in the marker.
func (old LegacyMachine) convert(latest legacyOp) (*Machine, error) {
	m := &Machine{ID: old.ID, State: State(strings.ToLower(old.State)), Ref: old.Host.Ref, Cluster: old.Cluster, Metadata: old.ShardMetadata}
	size, err := parseSize(old.InstanceType, old.Allocatable, old.Resources)
	switch {
	case checkMachineID(m.ID) != nil || old.InstanceType == "" || old.Zone == "":
		return nil, errors.New("its id, instance type or zone is missing")
	case !slices.Contains(States, m.State):
		return nil, fmt.Errorf("its state %q is unknown", old.State)
	case err != nil:
		return nil, err
	}
	m.Profile = &Profile{Type: size, Zone: old.Zone, PricePerHour: old.PricePerHour, Resources: old.Resources, Labels: old.Labels}

	for kind, path := range paths {
		if strings.EqualFold(string(kind), latest.Kind) && (m.State == path.via || m.State == path.to || m.State == Failed) {
			m.Last = Transition{Kind: kind, ID: latest.ID}
		} else if m.State == path.via {
			m.Last = Transition{Kind: kind, ID: newOperationID("")}
		}
	}
	switch now := time.Now(); m.State {
	case Draining, Deleting:
		m.Last.Started, m.Last.Deadline, m.Last.Grace = now, now.Add(DefaultTimeouts.of(m.Last.Kind)), lostGrace
	case Creating:
		m.fail("the previous provider stopped in the middle of Create", true)
	case Configuring:
		m.fail("the previous provider stopped in the middle of Configure and kept no bootstrap blob, so the outcome is unknown", false)
	case Failed:
		m.fail(cmp.Or(old.LastError, "failed under the previous provider"), m.Cluster == "" && (m.Last.Kind == Create || m.Last.Kind == Delete))
	}
	return m, nil
}

// parseSize reverses InstanceType.Allocatable, which BigFleet defaults to the resources. With neither, the size stays unknown.
func parseSize(name string, allocatable, resources map[string]string) (InstanceType, error) {
	if allocatable == nil {
		allocatable = resources
	}
	if allocatable == nil {
		return InstanceType{Name: name}, nil
	}
	memory, inGiB := strings.CutSuffix(allocatable["memory"], "Gi")
	amount, memoryErr := strconv.ParseUint(strings.TrimSuffix(memory, "Mi"), 10, 20)
	cpus, cpuErr := strconv.ParseUint(allocatable["cpu"], 10, 16)
	if inGiB {
		amount <<= 10
	}
	if memoryErr != nil || cpuErr != nil {
		return InstanceType{}, fmt.Errorf("its size %v is not whole CPUs and Mi or Gi", allocatable)
	}
	return InstanceType{Name: name, VCPU: int(cpus), MemoryMiB: int(amount)}, nil
}
