package main

import (
	"context"
	"errors"
	"time"

	"drover/internal/store"
	"drover/internal/store/etcd"
	"drover/internal/wait"
)

var errOtherKey = errors.New("--state-key-file differs from the active provider's, so this one could not finish its work; give them the same key")

// takeTurns leads whenever this provider is elected, and stands by in between.
func (d *daemon) takeTurns(ctx context.Context) error {
	sealer, err := d.sharedSealer()
	if err != nil {
		return err
	}
	standingBy := func(leadersKey string) error {
		if leadersKey != sealer.Fingerprint() {
			return errOtherKey
		}
		d.serve()
		d.log.Info("standing by", "addr", d.listener.Addr().String(), "metrics_addr", d.probes.Addr)
		return nil
	}
	for {
		cluster, err := d.state.etcd.cluster(d.state.place)
		if err != nil {
			return err
		}
		term, err := cluster.Lead(ctx, sealer.Fingerprint(), standingBy)
		if errors.Is(err, errOtherKey) || etcd.IsRefusal(err) && d.term.Load() == nil {
			return err
		}
		if err == nil {
			var deposed bool
			if deposed, err = d.serveTerm(ctx, term, sealer); !deposed {
				return err
			}
		}
		if ctx.Err() == nil {
			d.log.Warn("not the active provider; will stand for election again", "err", err)
		}
		if wait.Sleep(ctx, 250*time.Millisecond) != nil {
			return context.Cause(ctx)
		}
	}
}

func (d *daemon) serveTerm(ctx context.Context, term *etcd.Term, sealer *store.Sealer) (deposed bool, err error) {
	defer term.Close()
	d.term.Store(term)
	leading, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(term.Context(), func() { end(context.Cause(term.Context())) })()
	err = d.lead(leading, term, sealer)
	return ctx.Err() == nil && term.Context().Err() != nil, err
}

// permit is asked before each write to a backend.
func (d *daemon) permit(ctx context.Context) error {
	if term := d.term.Load(); term != nil {
		return term.Confirm(ctx)
	}
	if isEtcd(d.state.place) {
		return errors.New("this provider has not been elected yet")
	}
	return nil
}
