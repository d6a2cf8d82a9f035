package provider

import (
	"cmp"
	"fmt"
	"slices"
)

// Token orders the calls of one shard. The zero Token is not fenced.
type Token struct {
	Shard    string `json:"shard"`
	Epoch    int64  `json:"epoch"`
	Sequence int64  `json:"sequence"`
}

// fence returns the marks with token as its shard's, most recently used last.
func fence(marks []Token, token Token) ([]Token, error) {
	next := make([]Token, 0, len(marks)+1)
	for _, mark := range marks {
		if mark.Shard != token.Shard {
			next = append(next, mark)
		} else if cmp.Or(cmp.Compare(token.Epoch, mark.Epoch), cmp.Compare(token.Sequence, mark.Sequence)) <= 0 {
			return nil, fmt.Errorf("%w: shard %q sent epoch %d, sequence %d, and has already sent epoch %d, sequence %d",
				ErrFenced, token.Shard, token.Epoch, token.Sequence, mark.Epoch, mark.Sequence)
		}
	}
	if len(next) >= maxMarksPerMachine {
		next = slices.Delete(next, 0, 1)
	}
	return append(next, token), nil
}

// forgetOldMarks bounds what calls for ids that are not on offer can make the provider keep.
func (p *Provider) forgetOldMarks() {
	id, found := p.fleet.surplusUnlisted()
	if !found {
		return
	}
	defer p.lock(id)()
	if m := p.fleet.get(id); m == nil || m.State != unlisted {
		return
	}
	if err := p.forget(id); err != nil {
		p.cfg.Log.Warn("drop old fence marks", "machine", id, "err", err)
	}
}
