package node

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// How a job can end without an exit code.
var (
	errMissing  = errors.New("the bootstrap does not arrive intact: check that /run and --bootstrap-path have room")
	errRebooted = errors.New("the guest rebooted while the hook may have been running, so its outcome is unknown")
	errKilled   = errors.New("the command was killed before it could record a result, so its outcome is unknown")
)

// jobTailBytes is how much of a failed job's output job.sh keeps.
const jobTailBytes = 8192

// await runs a script built on job.sh until the job has ended. However often it is called, the job starts once a boot.
func (s script) await(ctx context.Context, guest Guest, blob []byte, args ...string) error {
	for pause := newPause(); ; {
		reply, err := s.output(ctx, guest, "", args...)
		if err != nil {
			return err
		}
		switch reply {
		case "missing":
			return errMissing
		case "rebooted":
			return errRebooted
		case "killed":
			return errKilled
		case "running":
		default:
			return jobResult(reply, blob)
		}
		if err := pause.Sleep(ctx); err != nil {
			return fmt.Errorf("await agent exec: the command is still running: %w", err)
		}
	}
}

// jobResult reads an exit code followed by output in base64.
func jobResult(reply string, blob []byte) error {
	status, encoded, _ := strings.Cut(reply, "\n")
	code, codeErr := strconv.Atoi(status)
	decoded, outputErr := base64.StdEncoding.DecodeString(encoded)
	if err := errors.Join(codeErr, outputErr); err != nil {
		return errors.New("the guest's record of the command is unreadable, so its outcome is unknown")
	}
	if code == 0 {
		return nil
	}
	output := string(decoded)
	if len(output) >= jobTailBytes {
		// The cut may have left half a secret, which would not be recognised.
		output = output[strings.IndexAny(output, " \n")+1:]
	}
	return exitError(code, output, blob)
}
