package cloud

import (
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/cli/ui"
)

func (k *kind[Request, Object]) section() (string, reflect.Type) {
	return strings.ReplaceAll(k.name, "-", "_") + "s", reflect.TypeFor[Request]()
}

func (k *kind[Request, Object]) plan(s *session, cmd *cobra.Command, entries []document) (steps []*step, err error) {
	objects, err := k.collection(s.client).List(cmd.Context())
	if err != nil {
		return nil, err
	}
	for _, entry := range k.inOrder(entries) {
		next := &step{Kind: k.name, Name: nameOf(entry)}
		if i := slices.IndexFunc(objects, func(o Object) bool { return o.GetStatus().Name == next.Name }); i < 0 {
			err = k.planCreation(s, cmd, next, entry)
		} else {
			err = k.planChange(s, cmd, next, entry, objects[i])
		}
		if err != nil {
			return nil, err
		}
		steps = append(steps, next)
	}
	return steps, nil
}

// inOrder puts each entry after those that it needs. The agent refuses what is left of a cycle.
func (k *kind[Request, Object]) inOrder(entries []document) (ordered []document) {
	if k.needs == nil {
		return entries
	}
	waiting := map[string]document{}
	for _, entry := range entries {
		waiting[nameOf(entry)] = entry
	}
	var place func(name string)
	place = func(name string) {
		entry, found := waiting[name]
		if !found {
			return
		}
		delete(waiting, name)
		request, _ := convert[Request](entry) // the file was read by the same schema
		for _, other := range k.needs(request) {
			place(other)
		}
		ordered = append(ordered, entry)
	}
	for _, entry := range entries {
		place(nameOf(entry))
	}
	return ordered
}

func (k *kind[Request, Object]) planCreation(s *session, cmd *cobra.Command, next *step, entry document) error {
	request, err := convert[Request](entry)
	if k.settle != nil {
		k.settle(&request)
	}
	var object Object
	next.Action = create
	next.begin = func() (err error) {
		object, err = k.collection(s.client).Create(cmd.Context(), request)
		return err
	}
	next.await = k.untilRunning(s, cmd, &object)
	return err
}

func (k *kind[Request, Object]) planChange(s *session, cmd *cobra.Command, next *step, entry document, object Object) error {
	live, err := convert[document](object)
	status := object.GetStatus()
	next.Action, next.Differences = keep, compare("", entry, live, k.changeable)
	next.Uncompared, next.Problem = uncompared(entry), strings.Join(status.Drift, "; ")
	if status.State == host.Stopped || status.State == host.Stopping {
		next.Problem = string(status.State)
	}
	switch {
	case status.State == host.Failed || status.State == host.Deleting:
		next.Action, next.Problem = conflict, strings.TrimSuffix(string(status.State)+": "+status.Error, ": ")
	case slices.ContainsFunc(next.Differences, func(d difference) bool { return !d.Changeable }):
		next.Action = conflict
	case len(next.Differences) > 0:
		next.Action, next.begin = update, func() error { return k.change(cmd.Context(), s.client, object, entry) }
	case len(next.Uncompared) > 0:
		next.Action = unverified
	}
	if status.State == host.Creating { // as an interrupted apply leaves it
		next.await = k.untilRunning(s, cmd, &object)
	}
	return err
}

func (k *kind[Request, Object]) untilRunning(s *session, cmd *cobra.Command, object *Object) func(*ui.Waiter) error {
	return func(waiter *ui.Waiter) error {
		_, err := k.await(s, cmd, waiter, *object, host.Running)
		return err
	}
}
