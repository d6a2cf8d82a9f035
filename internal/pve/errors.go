package pve

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	// statusNodeUnreached and the codes above it report a failed hop between nodes. Only this one was not executed.
	statusNodeUnreached = 595

	maxMessageBytes = 1000
)

// Error is a reply other than 200.
type Error struct {
	Call   string
	Status int
	// Message is in Proxmox's words, with any complaints about parameters. A proxy may have dropped it.
	Message string
}

func (e *Error) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%s: %d %s", e.Call, e.Status, e.Message))
	if e.Status == http.StatusUnauthorized {
		text += " (Proxmox refused the API token: check --proxmox-token-id, its secret and its expiry date)"
	}
	return text
}

// newError reads the message from the body, or from the status line, where older servers put the only copy.
func newError(req request, resp *http.Response, body []byte, secret string) *Error {
	var reply struct {
		Message string
		Errors  map[string]string
	}
	isJSON := json.Unmarshal(body, &reply) == nil
	message := reply.Message
	if message == "" {
		message = strings.TrimSpace(strings.TrimPrefix(resp.Status, strconv.Itoa(resp.StatusCode)))
	}
	if message == http.StatusText(resp.StatusCode) {
		message = ""
	}
	if !isJSON && !strings.Contains(message, strings.TrimSpace(string(body))) {
		message += " " + string(body)
	}
	for _, name := range slices.Sorted(maps.Keys(reply.Errors)) {
		message += " " + name + ": " + reply.Errors[name]
	}
	return &Error{Call: req.String(), Status: resp.StatusCode, Message: oneLine(strings.ReplaceAll(message, secret, "[secret]"))}
}

func oneLine(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > maxMessageBytes {
		text = text[:maxMessageBytes] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

// ConnError is a call that got no usable reply.
type ConnError struct {
	Call string
	// Sent says that the request may have arrived.
	Sent bool
	Err  error
}

func (e *ConnError) Error() string {
	text := e.Call + ": " + e.Err.Error()
	if _, ok := errors.AsType[*tls.CertificateVerificationError](e.Err); ok {
		text += " (--proxmox-ca-file must sign the node's certificate, and the URL must use a name that is on it)"
	}
	return text
}

func (e *ConnError) Unwrap() error { return e.Err }

// Status returns the HTTP status behind err, or 0.
func Status(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}

// Says reports whether Proxmox's own words in err, from a call or a task, hold any of the phrases.
// Nearly every refusal is a 500, so words are all there is to go by.
func Says(err error, phrases ...string) bool {
	var words string
	if e, ok := errors.AsType[*Error](err); ok {
		words = e.Message
	} else if e, ok := errors.AsType[*TaskError](err); ok {
		words = e.ExitStatus
	}
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(words, phrase) })
}

// IsUntrusted reports whether the server's certificate was refused.
func IsUntrusted(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	return unverified || errors.Is(err, errFingerprint)
}

// IsUnanswered reports whether the node that the call was for gave no answer.
func IsUnanswered(err error) bool {
	_, lost := errors.AsType[*ConnError](err)
	return lost && !IsUntrusted(err) || fromGateway(err) || Status(err) >= statusNodeUnreached
}

// IsNodeDown reports whether the cluster could not pass the call on to the node that it was for.
func IsNodeDown(err error) bool { return Status(err) == statusNodeUnreached }

// MayHaveRun reports whether a write that failed with err may have been executed all the same.
func MayHaveRun(err error) bool {
	if e, ok := errors.AsType[*ConnError](err); ok {
		return e.Sent
	}
	return fromGateway(err) || Status(err) > statusNodeUnreached || isWordless(err)
}

// IsTransient reports whether err is of a kind that passes by itself.
func IsTransient(err error) bool {
	return IsUnanswered(err) || isWordless(err) || isFailedRead(err) || Status(err) == http.StatusTooManyRequests ||
		Says(err, "got timeout", "lock request timeout", "timed out", "is locked", "no quorum", "checksum mismatch",
			"is not online", "ipcc_send_rec", workerLost)
}

// isFailedRead reports whether the server failed on a read, rather than answering it with bad news.
func isFailedRead(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == http.StatusInternalServerError && strings.HasPrefix(e.Call, http.MethodGet) &&
		!Says(err, "Agent error", "is not running", "unable to get any free VMID")
}

// IsMisplaced reports whether the node does not hold the VM, which has either moved or been destroyed.
func IsMisplaced(err error) bool {
	return Says(err, ".conf' does not exist", "unable to find configuration file")
}

func isWordless(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == http.StatusInternalServerError && e.Message == ""
}

func fromGateway(err error) bool {
	status := Status(err)
	return status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}

// blamesEndpoint reports whether another node of the cluster might do better.
// One whose cluster file system is down cannot check a token.
func blamesEndpoint(err error) bool {
	_, lost := errors.AsType[*ConnError](err)
	return lost || fromGateway(err) || IsNodeDown(err) || Says(err, "no quorum") || Status(err) == http.StatusUnauthorized
}
