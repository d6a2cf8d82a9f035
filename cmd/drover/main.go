// Command drover turns a team's own hardware into on-demand Kubernetes nodes.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// After the first signal, a second one kills.
	context.AfterFunc(ctx, stop)

	root := &cobra.Command{
		Use:           "drover",
		Short:         "On-demand Kubernetes nodes from your own hardware",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newProviderCommand(), newSimCommand(), newDemoCommand())
	root.SetArgs(acceptSingleDashes(root, os.Args[1:]))
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "drover:", err)
		return 1
	}
	return 0
}
