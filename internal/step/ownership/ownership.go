// Package ownership keeps callers' tasks and contexts apart (§13.1 of the A2A
// specification), whether or not the agent does. As it knows each caller's tasks, it
// also lists them, and leads each call to the replica that has its task.
package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Guard holds the ownership of one agent.
type Guard struct {
	Store store.Owners
	Agent string
	// Retention is how long ownership lasts after its last use.
	Retention time.Duration
	// Patience is how long a send without a client waits for its ids, or for the store.
	Patience time.Duration
	// Abandoned counts those sends for each caller.
	Abandoned *quota.Streams
	// Replicated says that a selection policy follows each call's route.
	Replicated bool
	// Started is when the config began to run, which may have changed the way to the agent.
	Started time.Time
	Logger  *zap.Logger

	searches sync.Map // the searches for inherited tasks that are under way
}

// Ledger is one caller's view during one call. It is not for concurrent use.
type Ledger struct {
	// RequestID goes into the log.
	RequestID string
	// Rollout, unless it is zero, has the ledger learn, and refuse nothing.
	Rollout Rollout

	guard  *Guard
	tenant string
	// names are the hashes of the caller's name and its aliases. Each is an owner,
	// until the caller is forgotten and a successor takes its place.
	names []store.Key
	// owners are those in force, once the store has been read. New records get the first.
	owners []store.Key
	// recent holds some records as this call last saw them.
	recent []recentRecord

	// home is the replica that has what the call names.
	home replica.Replica
	// unconfirmed is the context that this send counts in, until the agent answers.
	unconfirmed *subject
	// namedOthers says that the call names what is not the caller's, which only a rollout
	// lets pass. The agent's answer is then bound to have another caller's ids.
	namedOthers bool
}

type recentRecord struct {
	key    store.Key // the subject's
	record located
}

// Ledger returns the view of a caller, named by a text that only it has. What is
// stored under one of the aliases is the caller's too.
func (g *Guard) Ledger(caller, tenant string, aliases ...string) *Ledger {
	l := &Ledger{guard: g, tenant: tenant, names: []store.Key{store.Hash("owner", caller)}}
	for _, alias := range aliases {
		l.names = append(l.names, store.Hash("owner", alias))
	}
	return l
}

// log may be called from any goroutine.
func (l *Ledger) log() *zap.Logger { return l.guard.Logger.With(zap.String("request_id", l.RequestID)) }

func (l *Ledger) owns(record store.Record) bool { return slices.Contains(l.owners, record.Owner) }

// The kinds of record, and the keys below, are part of the stored format.
const (
	taskKind    = "task"
	contextKind = "context"
	searchKind  = "search"
)

// nobody owns what a forgotten caller had.
var nobody = store.Hash("nobody")

func (g *Guard) successorKey(name store.Key) store.Key {
	return store.Hash("successor", g.Agent, string(name[:]))
}

func (g *Guard) indexKey(owner store.Key) store.Key {
	return store.Hash("index", g.Agent, string(owner[:]))
}

// tenantEnd separates the tenant from the task's id in the name of an index entry.
const tenantEnd = "\x00"

// need says how much it matters that a changed record is stored.
type need int

const (
	unchanged need = iota
	// useful is for a change that a later call can make as well, such as a renewal. An
	// owner still reaches its tasks while the store cannot be written.
	useful
	// essential is for a claim. The call fails unless that is stored.
	essential
)

// edit changes a record as a call requires, or refuses the call. It may run several
// times, and must change nothing else that would matter then.
type edit func(subject, *store.Record) (need, *protocol.Error)

// maxAttempts is above the conflicts that maxUnconfirmedSends can cause.
const maxAttempts = 1000

// update edits the records of some subjects, and stores the changes all at once.
func (l *Ledger) update(ctx context.Context, subjects []subject, change edit) *protocol.Error {
	// Most events of a stream change nothing, and then cost no lookup.
	if records, known := l.recall(subjects); known {
		if _, most, refusal := l.apply(subjects, records, change); most == unchanged && refusal == nil {
			return nil
		}
	}
	for range maxAttempts {
		records, refusal := l.read(ctx, subjects)
		if refusal != nil {
			return refusal
		}
		changes, most, refusal := l.apply(subjects, records, change)
		if refusal != nil {
			return refusal
		}
		if most != unchanged {
			switch swapped, err := l.guard.Store.Swap(ctx, changes); {
			case err != nil && most == essential:
				return storeFailed(err)
			case err != nil:
				l.log().Warn("a task's record was not brought up to date", zap.Error(err))
			case !swapped:
				continue
			}
		}
		l.remember(subjects, records)
		return nil
	}
	return storeFailed(errors.New("other calls keep changing the same records"))
}

// apply edits records in place, and returns the changes with the greatest need.
func (l *Ledger) apply(subjects []subject, records []located, change edit) (changes []store.Change, most need, _ *protocol.Error) {
	for i, s := range subjects {
		record := &records[i].Record
		before := *record
		needed, refusal := change(s, record)
		if refusal != nil {
			return nil, unchanged, refusal
		}
		if needed == unchanged {
			continue
		}
		c := store.Change{Key: records[i].key, Record: *record}
		// The entry is written only once, or each spelling of the id would get its own.
		if record.Listed != before.Listed {
			c.Index, c.Name = l.guard.indexKey(cmp.Or(before.Owner, record.Owner)), l.tenant+tenantEnd+s.id
		}
		changes, most = append(changes, c), max(most, needed)
	}
	return changes, most, nil
}

// maxRecent is enough for the task and the context of one message.
const maxRecent = 2

func (l *Ledger) remember(subjects []subject, records []located) {
	l.recent = slices.Grow(l.recent[:0], maxRecent)
	for i := range min(len(subjects), maxRecent) {
		l.recent = append(l.recent, recentRecord{subjects[i].key, records[i]})
	}
}

func (l *Ledger) recall(subjects []subject) (records []located, known bool) {
	if len(subjects) > len(l.recent) {
		return nil, false
	}
	for _, s := range subjects {
		i := slices.IndexFunc(l.recent, func(r recentRecord) bool { return r.key == s.key })
		if i < 0 {
			return nil, false
		}
		records = append(records, l.recent[i].record)
	}
	return records, true
}

// use notes that the caller has used a record of its own. That renews it, and lists a
// task that is not in the index yet.
func (l *Ledger) use(s subject, record *store.Record) need {
	needed := l.renew(record)
	if s.kind == taskKind && !record.Listed {
		record.Listed, needed = true, useful
	}
	return needed
}

// renew makes a record last for the retention, and a hundredth longer, so that most uses
// need no write.
func (l *Ledger) renew(record *store.Record) need {
	until := time.Now().Add(l.guard.Retention)
	if !record.Expires.Before(until) {
		return unchanged
	}
	record.Expires = until.Add(l.guard.Retention / 100)
	return useful
}

// ErrAnothers is a cause of a refusal for what another caller owns.
var ErrAnothers = errors.New("belongs to another caller")

var errGivenOutTwice = errors.New("belongs to nobody, as the agent has given its id to more than one caller; the agent needs ids that never repeat, such as UUIDs")

// whose tells the operator why a record is not the caller's.
func whose(s subject, record store.Record) error {
	switch {
	case !record.Exists():
		return errors.New("the " + s.kind + " is unknown: it has expired, or was never made through the gateway")
	case record.Owner == nobody:
		return errors.New("the " + s.kind + " was that of a caller who has been forgotten")
	case record.Owner == store.Contested:
		return fmt.Errorf("the %s %w", s.kind, errGivenOutTwice)
	}
	return fmt.Errorf("the %s %w", s.kind, ErrAnothers)
}

func storeFailed(err error) *protocol.Error {
	return protocol.Errorf(protocol.Unavailable, "task ownership cannot be checked right now; try again shortly").Because(err).Retry(time.Second)
}

// causedBy is [errors.Is] for a refusal that may be nil.
func causedBy(refusal *protocol.Error, cause error) bool {
	return refusal != nil && errors.Is(refusal, cause)
}
