package provider

import (
	"crypto/rand"
	"strings"
)

// newOperationID begins with the state's identity. The rest is random, so that it stays unique if the state is restored.
func newOperationID(identity string) string { return "op-" + identity + randomWord(20) }

func (p *Provider) newOperationID() string { return newOperationID(p.identity) }

// issued says that an operation began under this state.
func (p *Provider) issued(operationID string) bool {
	return strings.HasPrefix(operationID, "op-"+p.identity)
}

func randomWord(length int) string { return strings.ToLower(rand.Text()[:length]) }
