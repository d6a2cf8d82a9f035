package qga

import "errors"

var (
	// ErrUnreachable means that the command was not sent, so it is safe to repeat.
	ErrUnreachable = errors.New("the guest agent does not answer")
	// ErrNoReply means that the command was sent and may or may not have run.
	ErrNoReply = errors.New("the guest agent did not reply")
	// ErrBadReply means that the command was sent and what came back is not a reply to it.
	ErrBadReply = errors.New("the guest agent's reply is malformed")
	// ErrTooLarge means that a reply or a file is over its limit.
	ErrTooLarge = errors.New("too large")
)

// Refusal is an error that the agent reported. Its text comes from the guest and is not to be trusted.
type Refusal struct {
	Class       string `json:"class"`
	Description string `json:"desc"`
}

func (r *Refusal) Error() string { return r.Description }
