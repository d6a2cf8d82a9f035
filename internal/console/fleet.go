package console

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/cli"
	"drover/internal/mirror"
)

// The page gets counts and one page of machines, so that its work does not grow with the fleet.
const (
	pageSize    = 25
	maxFailures = 5
)

type fleet struct {
	provider capacity.CapacityProviderClient
	operator operator.OperatorClient

	mu     sync.Mutex
	mirror mirror.Fleet
}

func newFleet(conn *grpc.ClientConn) *fleet {
	provider := capacity.NewCapacityProviderClient(conn)
	return &fleet{provider: provider, operator: operator.NewOperatorClient(conn), mirror: mirror.Fleet{Client: provider}}
}

type machineRow struct {
	ID      string `json:"id"`
	State   string `json:"state"`
	Type    string `json:"type"`
	Zone    string `json:"zone"`
	Cluster string `json:"cluster"`
	VM      string `json:"vm"`
	Error   string `json:"error"`
}

func rowOf(m *capacity.Machine) machineRow {
	return machineRow{m.GetId(), mirror.StateName(m.GetState()), m.GetInstanceType(), m.GetZone(), m.GetCluster(), m.GetHost().GetRef(), m.GetLastError()}
}

func (m machineRow) matches(zone, state, text string) bool {
	return (zone == "" || zone == m.Zone) && (state == "" || state == m.State) &&
		(text == "" || strings.Contains(strings.ToLower(m.ID+" "+m.Cluster+" "+m.VM+" "+m.Error), text))
}

type overview struct {
	States []string `json:"states"`
	// Zones counts machines by zone, then state.
	Zones    map[string]map[string]int `json:"zones"`
	Failures []machineRow              `json:"failures"`
	Machines []machineRow              `json:"machines"`
	Matching int                       `json:"matching"`
	Offset   int                       `json:"offset"`
	PageSize int                       `json:"page_size"`
}

func (f *fleet) current(ctx context.Context) ([]*capacity.Machine, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, err := f.mirror.Refresh(ctx); err != nil {
		return nil, err
	}
	return f.mirror.Machines(), nil
}

func (f *fleet) overview(ctx context.Context, query url.Values) (overview, error) {
	machines, err := f.current(ctx)
	view := overview{States: mirror.States(), Zones: map[string]map[string]int{}, Failures: []machineRow{}, PageSize: pageSize}
	zone, state, text := query.Get("zone"), query.Get("state"), strings.ToLower(strings.TrimSpace(query.Get("text")))
	matching := []machineRow{}
	for _, m := range machines {
		row := rowOf(m)
		if view.Zones[row.Zone] == nil {
			view.Zones[row.Zone] = map[string]int{}
		}
		view.Zones[row.Zone][row.State]++
		if m.GetState() == capacity.MachineState_MACHINE_STATE_FAILED && len(view.Failures) < maxFailures {
			view.Failures = append(view.Failures, row)
		}
		if row.matches(zone, state, text) {
			matching = append(matching, row)
		}
	}
	offset, _ := strconv.Atoi(query.Get("offset")) // anything else is the first page
	view.Matching = len(matching)
	view.Offset = max(0, min(offset, len(matching)-1)) / pageSize * pageSize
	view.Machines = matching[view.Offset:min(view.Offset+pageSize, len(matching))]
	return view, err
}

type timeline struct {
	Machine machineRow        `json:"machine"`
	Events  []*operator.Event `json:"events"`
}

func (f *fleet) machine(ctx context.Context, query url.Values) (timeline, error) {
	id := query.Get("id")
	m, err := f.provider.Get(ctx, &capacity.MachineRef{Id: id})
	if cli.CodeOf(err) == cli.NotFound { // its history outlives it
		m = &capacity.Machine{Id: id}
	} else if err != nil {
		return timeline{}, err
	}
	history, err := f.operator.History(ctx, &operator.HistoryRequest{MachineId: id})
	return timeline{rowOf(m), history.GetEvents()}, err
}
