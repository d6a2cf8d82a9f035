package scripted

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/interp"
)

// replaceBuiltin rewrites calls of the builtins that the interpreter lacks, or would answer from the host.
func (c *call) replaceBuiltin(ctx context.Context, argv []string) ([]string, error) {
	if tooDeep() {
		return nil, errors.New("maximum recursion depth reached")
	}
	hc := interp.HandlerCtx(ctx)
	switch name, args := argv[0], argv[1:]; name {
	case "command", "builtin":
		if len(args) > 0 && args[0] == "--" {
			args = args[1:]
		}
		switch {
		case len(args) == 0:
			return []string{"true"}, nil
		case strings.HasPrefix(args[0], "-"):
			return append([]string{"/usr/bin/which"}, args[1:]...), nil
		case interp.IsBuiltin(args[0]):
			return c.replaceBuiltin(ctx, args)
		}
	case "type":
		return append([]string{"/usr/bin/which"}, args...), nil
	case "kill", "pwd":
		return append([]string{"/usr/bin/" + name}, args...), nil
	case "umask":
		if len(args) == 0 {
			return []string{"echo", hc.Env.Get(umaskVariable).String()}, nil
		}
		mask, err := strconv.ParseUint(args[0], 8, 9)
		if err != nil {
			return nil, fmt.Errorf("umask: %q is not an octal mask", args[0])
		}
		return []string{"eval", fmt.Sprintf("%s=%04o", umaskVariable, mask)}, nil
	case ".", "source":
		if len(args) > 0 {
			source, err := c.child(ctx).read(args[0])
			return []string{"eval", string(source)}, err
		}
	case "trap":
		// Every signal kills, so only these two traps can fire.
		if len(args) > 1 {
			kept := []string{name, args[0]}
			for _, event := range args[1:] {
				if event == "0" {
					event = "EXIT"
				}
				if slices.Contains([]string{"EXIT", "ERR"}, event) {
					kept = append(kept, event)
				}
			}
			if len(kept) == 2 {
				return []string{"true"}, nil
			}
			return kept, nil
		}
	}
	return argv, nil
}
