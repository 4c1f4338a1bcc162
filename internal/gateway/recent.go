package gateway

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// RecentSpan is how far back [Recent] counts, to within one of its slots.
const RecentSpan = 5 * time.Minute

const recentSlots = 30

// Recent counts an agent's latest refusals and failures. It outlasts a reload, and its zero value is ready for use.
type Recent struct {
	mu    sync.Mutex
	slots [recentSlots]recentSlot
	// agentFails says that the agent has failed the last call that was meant for it.
	agentFails atomic.Bool
}

type recentSlot struct {
	number int64
	RecentCounts
}

// RecentCounts are those of the last [RecentSpan].
type RecentCounts struct {
	Refusals int `json:"refusals"`
	Failures int `json:"failures"`
	// WouldRefuse counts the calls that only report_only has let through.
	WouldRefuse int `json:"would_refuse"`
}

func slotNumber() int64 { return time.Now().UnixNano() / int64(RecentSpan/recentSlots) }

// Note takes a request that has ended. One that matched no interface is no call, and does not count.
func (r *Recent) Note(record *Record) {
	switch {
	case record.Call == nil:
	case record.Failed():
		r.add(RecentCounts{Failures: 1})
	case record.Err != nil:
		r.add(RecentCounts{Refusals: 1})
	case len(record.WouldRefuse) > 0:
		r.add(RecentCounts{WouldRefuse: 1})
	}
	fails := record.AgentError == protocol.Internal || record.Failed() && record.Err.Reason != protocol.Unavailable
	works := record.Err == nil && record.Completed && record.Call != nil && record.Call.Operation.YieldsIDs()
	if (fails || works) && fails != r.agentFails.Load() {
		r.agentFails.Store(fails)
	}
}

func (r *Recent) add(more RecentCounts) {
	r.mu.Lock()
	defer r.mu.Unlock()
	number := slotNumber()
	slot := &r.slots[number%recentSlots]
	if slot.number != number {
		*slot = recentSlot{number: number}
	}
	slot.add(more)
}

func (c *RecentCounts) add(more RecentCounts) {
	c.Refusals += more.Refusals
	c.Failures += more.Failures
	c.WouldRefuse += more.WouldRefuse
}

func (r *Recent) counts() (sum RecentCounts) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, slot := range r.slots {
		if slotNumber()-slot.number < recentSlots {
			sum.add(slot.RecentCounts)
		}
	}
	return sum
}
