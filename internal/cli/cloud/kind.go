package cloud

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/cli"
	"drover/internal/cli/remote"
	"drover/internal/cli/ui"
)

// kind is all that differs between the agent's collections. The fields from size on are optional.
type kind[Request any, Object host.Resource] struct {
	// noun is one of them in a sentence, as in "an image".
	name, noun, short string
	collection        func(*host.Client) host.Collection[Request, Object]
	columns           []string
	row               func(Object) []string
	// example is the arguments of a create command.
	example string
	// flags adds those of create, and returns what makes the request of them.
	flags func(*cobra.Command) func(name string) (Request, error)

	size func(Object) (done, total int64)
	// loss is what else a deletion takes, as in " and its disks".
	loss string
	// destroy is delete --force.
	destroy func(*host.Client, context.Context, host.Ref) (Object, error)
	verbs   func(*session, *kind[Request, Object]) []*cobra.Command
	// settle fills in what a topology file may leave out.
	settle func(*Request)
	// needs names the others of its kind that must exist first.
	needs func(Request) []string
	// changeable are the fields that change can alter in place.
	changeable []string
	change     func(ctx context.Context, client *host.Client, live Object, wanted document) error
}

func (k *kind[Request, Object]) command(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use: k.name, Aliases: []string{k.name + "s"}, Short: k.short,
		Example: fmt.Sprintf("  drover %s create %s\n  drover %[1]s list --agent https://host1:8080 --agent-token-file host1.token", k.name, k.example),
	}
	s.register(cmd)
	cmd.AddCommand(k.list(s), k.get(s), k.create(s), k.delete(s))
	if k.verbs != nil {
		cmd.AddCommand(k.verbs(s, k)...)
	}
	return cmd
}

func (k *kind[Request, Object]) exampleOf(verb string) string {
	return fmt.Sprintf("  drover %s %s %s", k.name, verb, strings.Fields(k.example)[0])
}

func (k *kind[Request, Object]) list(s *session) *cobra.Command {
	_, noun, _ := strings.Cut(k.noun, " ")
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List " + noun + "s", Args: cobra.NoArgs,
		Example: fmt.Sprintf("  drover %s list\n  drover %[1]s list --hosts hosts.yaml --zone host1 -o json", k.name),
		RunE: s.connected(func(cmd *cobra.Command, _ []string) error {
			objects, err := k.collection(s.client).List(cmd.Context())
			if err != nil {
				return err
			}
			if s.format.JSON {
				return ui.JSON(cmd, append([]Object{}, objects...))
			}
			rows := [][]string{slices.Concat([]string{"NAME", "STATE"}, k.columns, []string{"PROBLEM"})}
			for _, object := range objects {
				status := object.GetStatus()
				problem := cmp.Or(status.Error, strings.Join(status.Drift, "; "))
				rows = append(rows, slices.Concat([]string{status.Name, string(status.State)}, k.row(object), []string{problem}))
			}
			return ui.Table(cmd, rows)
		}),
	}
}

func (k *kind[Request, Object]) get(s *session) *cobra.Command {
	return &cobra.Command{
		Use: "get NAME", Short: "Show everything about " + k.noun, Example: k.exampleOf("get"),
		Args: cobra.ExactArgs(1), ValidArgsFunction: k.names(s),
		RunE: s.connected(func(cmd *cobra.Command, args []string) error {
			object, err := k.find(s, cmd, args[0])
			if err != nil {
				return err
			}
			if s.format.JSON {
				return ui.JSON(cmd, object)
			}
			return ui.Details(cmd, object)
		}),
	}
}

func (k *kind[Request, Object]) create(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create " + k.noun + ", and wait until it is ready", Example: "  drover " + k.name + " create " + k.example,
		Args: cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	var waiter ui.Waiter
	waiter.Register(cmd)
	build := k.flags(cmd)
	cmd.RunE = s.connected(func(cmd *cobra.Command, args []string) error {
		request, err := build(args[0])
		if err != nil {
			return err
		}
		object, err := k.collection(s.client).Create(cmd.Context(), request)
		if err != nil {
			return err
		}
		return k.finish(s, cmd, &waiter, object, host.Running)
	})
	return cmd
}

func (k *kind[Request, Object]) delete(s *session) *cobra.Command {
	var (
		waiter  ui.Waiter
		consent ui.Consent
		force   bool
	)
	cmd := &cobra.Command{
		Use: "delete NAME", Aliases: []string{"rm"}, Short: "Delete " + k.noun + k.loss, Example: k.exampleOf("delete") + " --yes",
		Args: cobra.ExactArgs(1), ValidArgsFunction: k.names(s),
		RunE: s.connected(func(cmd *cobra.Command, args []string) error {
			object, err := k.find(s, cmd, args[0])
			if err != nil {
				return err
			}
			if err := consent.Ask(cmd, "delete %s %s%s on %s", k.name, args[0], k.loss, s.client.URL); err != nil {
				return err
			}
			// The id keeps the answer from applying to a namesake made in the meantime.
			if ref := object.GetStatus().Ref(); force {
				object, err = k.destroy(s.client, cmd.Context(), ref)
			} else {
				object, err = k.collection(s.client).Delete(cmd.Context(), ref)
			}
			if err != nil {
				return err
			}
			return k.finish(s, cmd, &waiter, object, host.Deleted)
		}),
	}
	waiter.Register(cmd)
	consent.Register(cmd)
	if k.destroy != nil {
		cmd.Flags().BoolVar(&force, "force", false, "from any state, with no time for the guest to shut down")
	}
	return cmd
}

func (k *kind[Request, Object]) find(s *session, cmd *cobra.Command, name string) (object Object, err error) {
	if strings.Trim(name, ".") == "" { // it would name another route
		return object, cli.Errorf(cli.Usage, "%q is not a name", name)
	}
	if object, err = k.collection(s.client).Get(cmd.Context(), host.Ref{Name: name}); host.CodeOf(err) == host.CodeNotFound {
		err = cli.Errorf(cli.NotFound, "%s %q is not found on %s", k.name, name, s.client.URL)
	}
	return object, err
}

// finish waits for a state, and prints the outcome.
func (k *kind[Request, Object]) finish(s *session, cmd *cobra.Command, waiter *ui.Waiter, object Object, want host.State) error {
	status := object.GetStatus()
	object, err := k.await(s, cmd, waiter, object, want)
	if err != nil {
		return err
	}
	var result any = object
	if status.State = object.GetStatus().State; want == host.Deleted && !waiter.Skip {
		status.State = host.Deleted
		result = status
	}
	if s.format.JSON {
		return ui.JSON(cmd, result)
	}
	ui.Line(cmd, "%s %s is %s", k.name, status.Name, status.State)
	return nil
}

func (k *kind[Request, Object]) await(s *session, cmd *cobra.Command, waiter *ui.Waiter, object Object, want host.State) (Object, error) {
	ref := object.GetStatus().Ref()
	err := waiter.Await(cmd, k.name+" "+ref.Name, func(ctx context.Context) (progress ui.Progress, err error) {
		object, err = k.collection(s.client).Get(ctx, ref)
		status := object.GetStatus()
		switch {
		case want == host.Deleted && host.CodeOf(err) == host.CodeNotFound:
			return ui.Progress{Finished: true}, nil
		case err != nil:
			return progress, remote.ExplainAgent(s.client, err)
		case status.State == host.Failed:
			return progress, fmt.Errorf("%s %s failed: %s", k.name, ref.Name, cli.Printable(status.Error))
		case status.State != want && (status.State == host.Running || status.State == host.Stopped):
			return progress, cli.Errorf(cli.Conflict, "%s %s is %s, so something else has acted on it since", k.name, ref.Name, status.State)
		case k.size != nil && want == host.Running:
			progress.Done, progress.Total = k.size(object)
		}
		progress.Finished, progress.State = status.State == want, string(status.State)
		return progress, nil
	})
	return object, err
}
