package sim

import "time"

// Latencies says how long work takes and how long waits last.
type Latencies struct {
	Request   time.Duration // each API call, holding one of its node's three workers
	TaskStart time.Duration // from returning a UPID until the task acts
	Allocate  time.Duration // making or freeing one volume, under the storage lock
	Copy      time.Duration // one disk of a full clone
	Start     time.Duration
	Boot      time.Duration // from the start until the agent may answer
	Stop      time.Duration
	Shutdown  time.Duration
	Migrate   time.Duration // the spell of "lock: migrate"
	HA        time.Duration // until the HA manager acts on a request
	// Contention is the fraction by which each other clone onto a storage slows Allocate and Copy.
	Contention float64

	Broadcast    time.Duration // between pvestatd's broadcasts; zero means at every read, so never stale
	BroadcastTTL time.Duration
	Timeouts
}

// Timeouts are the waits that are fixed in Proxmox.
type Timeouts struct {
	AuthFailure     time.Duration // the delay of a 401
	Hop             time.Duration // until a slow call is answered 596
	KeepAlive       time.Duration
	VMLock          time.Duration
	CloneLock       time.Duration
	StorageLock     time.Duration
	StorageLockHold time.Duration // until the holder of a shared storage's lock is cut off
	AgentPing       time.Duration
	AgentCommand    time.Duration
}

// RealTimeouts returns Proxmox's own values.
func RealTimeouts() Timeouts {
	const s = time.Second
	return Timeouts{
		AuthFailure: 3 * s, Hop: 30 * s, KeepAlive: 5 * s, VMLock: 10 * s, CloneLock: s,
		StorageLock: 10 * s, StorageLockHold: 60 * s, AgentPing: 3 * s, AgentCommand: 5 * s,
	}
}

// Fast returns latencies for tests: work takes milliseconds, and the waits that faults run into are short.
func Fast() *Latencies {
	const ms = time.Millisecond
	l := &Latencies{
		TaskStart: 2 * ms, Allocate: ms, Copy: 20 * ms, Start: 5 * ms, Stop: 5 * ms, Shutdown: 10 * ms,
		Migrate: 100 * ms, HA: 200 * ms, Broadcast: 250 * ms, BroadcastTTL: 5 * time.Minute, Timeouts: RealTimeouts(),
	}
	l.AuthFailure, l.AgentPing = 10*ms, 200*ms
	l.VMLock, l.CloneLock, l.StorageLock = 500*ms, 100*ms, 500*ms
	return l
}

// Realistic returns Proxmox's timeouts and estimates of a busy cluster's pace, all multiplied by scale.
// Parallel clones slow each other until they time out on the storage lock.
// The timeouts of hops, idle connections and agent commands never shrink, as they bound real work.
func Realistic(scale float64) *Latencies {
	s := func(seconds float64) time.Duration { return time.Duration(seconds * scale * float64(time.Second)) }
	unscaled := RealTimeouts()
	return &Latencies{
		Request: s(0.02), TaskStart: s(0.1), Allocate: s(0.4), Copy: s(30), Start: s(2), Boot: s(15), Stop: s(1),
		Shutdown: s(5), Migrate: s(15), HA: s(10), Contention: 0.25, Broadcast: s(10), BroadcastTTL: s(300),
		Timeouts: Timeouts{
			AuthFailure: s(3), VMLock: s(10), CloneLock: s(1), StorageLock: s(10), StorageLockHold: s(60), AgentPing: s(3),
			Hop: max(s(30), unscaled.Hop), KeepAlive: unscaled.KeepAlive, AgentCommand: max(s(5), unscaled.AgentCommand),
		},
	}
}
