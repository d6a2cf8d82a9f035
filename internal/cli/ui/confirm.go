package ui

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/cli"
)

// Consent is the value of --yes.
type Consent struct{ given bool }

func (c *Consent) Register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.given, "yes", "y", false, "do not ask for confirmation")
}

// Ask returns nil if the person agrees to an action, worded as in "delete vm web".
func (c *Consent) Ask(cmd *cobra.Command, format string, args ...any) error {
	if c.given {
		return nil
	}
	action := cli.Printable(fmt.Sprintf(format, args...))
	if _, ok := Terminal(cmd.InOrStdin()); !ok {
		return cli.Errorf(cli.Unconfirmed, "there is no terminal to ask on; pass --yes to %s", action)
	}
	cmd.PrintErrf("Really %s? [y/N] ", action)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no answer is no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-cmd.Context().Done():
		cmd.PrintErrln()
		return cli.Errorf(cli.Interrupted, "nothing was changed")
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return cli.Errorf(cli.Unconfirmed, "nothing was changed")
		}
		return nil
	}
}
