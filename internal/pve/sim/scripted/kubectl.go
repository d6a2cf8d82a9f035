package scripted

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/spf13/pflag"
)

// kubectl stands in for the real one, run with the kubelet's credential against a cluster of this one node.
func kubectl(c *call) error {
	flags := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	config := flags.String("kubeconfig", cmp.Or(c.env["KUBECONFIG"], c.env["HOME"]+"/.kube/config"), "")
	format := flags.StringP("output", "o", "", "")
	raw := flags.String("raw", "", "")
	local := flags.Bool("local", false, "")
	grace := flags.Int("grace-period", defaultGraceSeconds, "")
	flags.StringP("filename", "f", "", "")
	flags.BoolP("all-namespaces", "A", false, "")
	for _, name := range []string{"force", "ignore-daemonsets", "delete-emptydir-data", "ignore-not-found", "no-headers"} {
		flags.Bool(name, false, "")
	}
	if err := flags.Parse(c.args); err != nil {
		return err
	}
	state := c.guest.Node()
	if _, err := c.disk.read(c.abs(*config)); err != nil || state.Unreachable {
		return c.complain("The connection to the server was refused - did you specify the right host or port?")
	}

	verb, kind, name := flags.Arg(0), flags.Arg(1), flags.Arg(2)
	if verb == "drain" || verb == "cordon" || verb == "uncordon" {
		kind, name = "node", kind
	} else if before, after, ok := strings.Cut(kind, "/"); ok {
		kind, name = before, after
	}
	kind = strings.TrimSuffix(kind, "s")
	if kind == "node" && name != "" && name != c.nodeName() {
		return c.complain("Error from server (NotFound): nodes %q not found", name)
	}
	switch verb + " " + kind {
	case "get node":
		return c.getNode(state, name, *format)
	case "get pod":
		return c.getPods(state, *format)
	case "cordon node", "uncordon node":
		return c.cordon(verb)
	case "drain node":
		return c.drain(*grace)
	case "delete node":
		return c.forbid("nodes", name, "delete")
	case "patch ", "replace ":
		// The stand-in kubelet reports again at once, so a changed status is never seen.
		if *local || *raw == "/api/v1/nodes/"+c.nodeName()+"/status" {
			c.args = nil
			return cat(c)
		}
	case "create ":
		if strings.HasSuffix(*raw, "/eviction") {
			return c.createEviction()
		}
	}
	return fmt.Errorf("%q is not simulated", strings.Join(flags.Args(), " "))
}

func (c *call) nodeName() string { return strings.ToLower(c.hostname()) }

func (c *call) complain(format string, args ...any) error {
	fmt.Fprintf(c.stderr, format+"\n", args...)
	return exit(1)
}

func (c *call) forbid(resource, name, verb string) error {
	return c.complain("Error from server (Forbidden): %s %q is forbidden: User %q cannot %s resource %q",
		resource, name, "system:node:"+c.nodeName(), verb, resource)
}

// object is an API object, untyped because templates tell a missing field from an empty one.
type object = map[string]any

func (c *call) show(value object, format, table string) error {
	if text, ok := strings.CutPrefix(format, "go-template="); ok {
		layout, err := template.New("output").Parse(text)
		if err != nil {
			return err
		}
		return layout.Execute(c.stdout, value)
	}
	switch format {
	case "json":
		return json.NewEncoder(c.stdout).Encode(value)
	case "":
		return c.println(table)
	}
	return errors.New("only the formats json and go-template are simulated")
}

func (c *call) getNode(state NodeState, name, format string) error {
	status, message, summary := "True", "kubelet is posting ready status", "Ready"
	if state.NotReady != "" {
		status, message, summary = "False", state.NotReady, "NotReady"
	}
	spec := object{}
	if state.Cordoned {
		spec["unschedulable"], summary = true, summary+",SchedulingDisabled"
	}
	node := object{"kind": "Node", "metadata": object{"name": c.nodeName()}, "spec": spec, "status": object{
		"nodeInfo": object{"bootID": c.id},
		"conditions": []object{{
			"type": "Ready", "status": status, "message": message,
			"lastHeartbeatTime": time.Now().Add(-state.HeartbeatAge).UTC().Format(time.RFC3339),
		}},
	}}
	if name == "" {
		node = object{"kind": "List", "items": []object{node}}
	}
	return c.show(node, format, "NAME STATUS\n"+c.nodeName()+" "+summary)
}

func (c *call) getPods(state NodeState, format string) error {
	items, table := []object{}, "NAMESPACE NAME STATUS"
	for _, pod := range state.Pods {
		metadata, phase := object{"namespace": pod.Namespace, "name": pod.Name}, cmp.Or(pod.Phase, "Running")
		if pod.Owner != "" {
			metadata["ownerReferences"] = []object{{"kind": pod.Owner, "controller": true}}
		}
		if pod.Mirror {
			metadata["annotations"] = object{"kubernetes.io/config.mirror": pod.Name}
		}
		if pod.Terminating {
			metadata["deletionTimestamp"] = time.Now().UTC().Format(time.RFC3339)
		}
		items = append(items, object{"metadata": metadata, "status": object{"phase": phase}})
		table += fmt.Sprintf("\n%s %s %s", pod.Namespace, pod.Name, phase)
	}
	return c.show(object{"kind": "List", "items": items}, format, table)
}

// cordon succeeds even if it is refused, as the real one does.
func (c *call) cordon(verb string) error {
	if c.guest.Node().Frozen {
		fmt.Fprintf(c.stderr, "error: unable to %s node %q: admission denied the request\n", verb, c.nodeName())
		return nil
	}
	c.guest.cluster.update(func(n *NodeState) { n.Cordoned = verb == "cordon" })
	return c.println("node/"+c.nodeName(), verb+"ed")
}

// drain gives up before evicting if it meets a DaemonSet, and afterwards if it evicted anything: it may read neither.
func (c *call) drain(grace int) error {
	if err := c.cordon("cordon"); err != nil {
		return err
	}
	pods := c.guest.Node().Pods
	if i := slices.IndexFunc(pods, func(pod Pod) bool { return pod.Owner == "DaemonSet" }); i >= 0 {
		return c.forbid("daemonsets.apps", pods[i].Name, "get")
	}
	var failed error
	for _, pod := range pods {
		if pod.Mirror {
			continue
		}
		fmt.Fprintf(c.stdout, "evicting pod %s/%s\n", pod.Namespace, pod.Name)
		if failed = c.evict(pod.Namespace, pod.Name, grace); failed == nil {
			failed = c.forbid("pods", pod.Name, "get")
		}
	}
	return failed
}

func (c *call) createEviction() error {
	var eviction struct {
		Metadata      struct{ Namespace, Name string }
		DeleteOptions struct{ GracePeriodSeconds *int }
	}
	if err := json.NewDecoder(c.stdin).Decode(&eviction); err != nil {
		return err
	}
	grace := cmp.Or(eviction.DeleteOptions.GracePeriodSeconds, new(defaultGraceSeconds))
	return c.evict(eviction.Metadata.Namespace, eviction.Metadata.Name, *grace)
}

func (c *call) evict(namespace, name string, grace int) error {
	var refusal string
	c.guest.cluster.update(func(n *NodeState) {
		switch i := slices.IndexFunc(n.Pods, func(pod Pod) bool { return pod.Namespace == namespace && pod.Name == name }); {
		case i < 0:
			refusal = "(NotFound): pods " + strconv.Quote(name) + " not found"
		case n.Pods[i].Protected:
			refusal = "(TooManyRequests): Cannot evict pod as it would violate the pod's disruption budget."
		case !n.Pods[i].Terminating:
			n.Pods, n.LastGraceSeconds = slices.Delete(n.Pods, i, i+1), grace
		}
	})
	if refusal != "" {
		return c.complain("Error from server %s", refusal)
	}
	return nil
}
