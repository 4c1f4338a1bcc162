// Package ledger records which caller owns each task and context, and what the gateway last saw
// of it: its state, and the replica that has it. It knows nothing of requests and responses.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Book holds the records of one agent.
type Book struct {
	Store store.Owners
	Agent string
	// Retention is how long ownership lasts after its last use.
	Retention time.Duration
	// Replicated says that a selection policy follows each call's route.
	Replicated bool
	// Started is when the config began to run, which may have changed the way to the agent.
	Started time.Time
	Logger  *zap.Logger
	// MaxTasks is the most tasks and contexts that a caller may have, and Fullest knows who is nearest to that.
	MaxTasks int
	Fullest  *Fullest
	// Cipher is nil if no step needs sealed records.
	Cipher *sealed.Cipher
	// OnFinished, unless it is nil, is told once of each task that is seen to have ended.
	OnFinished func(view.State)
}

// Ledger is one caller's view during one call. It is not for concurrent use.
type Ledger struct {
	// RequestID, Scheme and Caller go into the log.
	RequestID, Scheme, Caller string
	// Claims says what the caller may come to own.
	Claims Claims

	book   *Book
	tenant string
	// names are the hashes of the caller's name and its aliases. Each is an owner,
	// until the caller is forgotten and a successor takes its place.
	names []store.Key
	// owners are those in force, once the store has been read. New records get the first.
	owners []store.Key
	// recent holds the records that this call has last seen, if those were few. They are those of recentSubjects.
	recentSubjects []subject
	recent         []located

	// home is the replica that has what the call names.
	home replica.Replica
	// namesNewContext says that the checked call names a context which nobody has.
	namesNewContext bool
	// unconfirmed is the context that this send counts in, until the agent answers.
	unconfirmed *subject
	// lostUpdate says that the store has failed to take a change that was only useful.
	lostUpdate bool
	// failedCheck says that the call has gone on although its check failed. The agent's response is
	// then bound to have ids that are not the caller's.
	failedCheck bool
}

// Ledger returns the view of a caller, named by a text that only it has. What is
// stored under one of the aliases is the caller's too.
func (b *Book) Ledger(caller, tenant string, aliases ...string) *Ledger {
	l := &Ledger{book: b, tenant: tenant, names: []store.Key{store.Hash("owner", caller)}}
	for _, alias := range aliases {
		l.names = append(l.names, store.Hash("owner", alias))
	}
	return l
}

// Book returns the agent's book.
func (l *Ledger) Book() *Book { return l.book }

// Copy returns a ledger for work on another goroutine.
func (l *Ledger) Copy() *Ledger {
	other := *l
	other.recentSubjects = nil
	return &other
}

// LostUpdate reports whether the store has failed to take a change that the call could do without.
func (l *Ledger) LostUpdate() bool { return l.lostUpdate }

// Log returns the call's logger. It may be called from any goroutine.
func (l *Ledger) Log() *zap.Logger {
	return l.book.Logger.With(zap.String("request_id", l.RequestID), zap.String("scheme", l.Scheme), zap.String("caller", l.Caller))
}

func (l *Ledger) owns(record store.Record) bool { return slices.Contains(l.owners, record.Owner) }

// The kinds of record, and the keys below, are part of the stored format.
const (
	taskKind    = "task"
	contextKind = "context"
	searchKind  = "search"
)

// nobody owns what a forgotten caller had.
var nobody = store.Hash("nobody")

func (b *Book) successorKey(name store.Key) store.Key {
	return store.Hash("successor", b.Agent, string(name[:]))
}

func (b *Book) indexKey(owner store.Key) store.Key {
	return store.Hash("index", b.Agent, string(owner[:]))
}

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

var errContended = errors.New("other calls keep changing the same records")

// update edits the records of some subjects, and stores the changes all at once.
func (l *Ledger) update(ctx context.Context, subjects []subject, change edit) *protocol.Error {
	// Most events of a stream change nothing, and then cost no lookup.
	if records, known := l.recall(subjects); known {
		if edited, refusal := apply(subjects, records, change); edited.most == unchanged && refusal == nil {
			return nil
		}
	}
	for range maxAttempts {
		records, refusal := l.read(ctx, subjects)
		if refusal != nil {
			return refusal
		}
		edited, refusal := apply(subjects, records, change)
		if refusal != nil {
			return refusal
		}
		if edited.most != unchanged {
			switch swapped, err := l.book.Store.Swap(ctx, edited.changes); {
			case err != nil && edited.most == essential:
				return storeFailed(err)
			case err != nil:
				l.Log().Warn("a task's record was not brought up to date", zap.String("event", "task_not_updated"), zap.Error(err))
				l.lostUpdate = true
			case !swapped:
				continue
			default:
				l.reportFinished(edited.finished)
			}
		}
		l.remember(subjects, records)
		return nil
	}
	return storeFailed(errContended)
}

// create is update for subjects that are unlikely to have records. It spares their lookup, as the
// store makes no change if one of them has.
func (l *Ledger) create(ctx context.Context, subjects []subject, change edit) *protocol.Error {
	if l.owners == nil || len(l.recentSubjects) > 0 || len(subjects) == 0 || l.book.Store.MayHoldEarlier() {
		return l.update(ctx, subjects, change)
	}
	records := make([]located, len(subjects))
	for i, s := range subjects {
		records[i].key = s.key
	}
	// The store checks only the records that it is to change.
	if edited, _ := apply(subjects, records, change); len(edited.changes) == len(subjects) {
		switch swapped, err := l.book.Store.Swap(ctx, edited.changes); {
		case err != nil: // A lookup might now find the records, although they are not on disk.
			return storeFailed(err)
		case swapped:
			l.reportFinished(edited.finished)
			l.remember(subjects, records)
			return nil
		}
	}
	return l.update(ctx, subjects, change)
}

// edits are the changes to some records.
type edits struct {
	changes []store.Change
	// most is the greatest need among them.
	most need
	// finished holds the records of the tasks that they end.
	finished []*store.Record
}

// apply edits records in place.
func apply(subjects []subject, records []located, change edit) (e edits, _ *protocol.Error) {
	for i, s := range subjects {
		record := &records[i].Record
		// A task of an earlier format that is in no index may have ended long ago.
		wasUnderWay := !view.Terminal(record.State) && (record.TaskID != "" || !record.Exists())
		needed, refusal := change(s, record)
		if refusal != nil {
			return edits{}, refusal
		}
		if needed == unchanged {
			continue
		}
		e.changes, e.most = append(slices.Grow(e.changes, len(subjects)-i), store.Change{Key: records[i].key, Record: *record}), max(e.most, needed)
		if wasUnderWay && view.Terminal(record.State) {
			e.finished = append(e.finished, record)
		}
	}
	return e, nil
}

// reportFinished tells of tasks whose end has just been stored. Of all calls and gateways, only one stores that.
func (l *Ledger) reportFinished(tasks []*store.Record) {
	for _, task := range tasks {
		if l.book.OnFinished != nil {
			l.book.OnFinished(task.State)
		}
		if task.State == view.Failed {
			l.Log().Warn("a task has failed", zap.String("event", "task_failed"), zap.String("task_id", task.TaskID), zap.String("task_state", view.StateName(task.State)))
		}
	}
}

// maxRecent is enough for the task and the context of one message.
const maxRecent = 2

func (l *Ledger) remember(subjects []subject, records []located) {
	l.recentSubjects, l.recent = subjects, records
	if len(subjects) > maxRecent {
		l.recentSubjects, l.recent = nil, nil
	}
}

// recall returns a copy of the records of some subjects, if all of them are recent.
func (l *Ledger) recall(subjects []subject) (records []located, known bool) {
	if len(subjects) > len(l.recentSubjects) {
		return nil, false
	}
	records = make([]located, 0, len(subjects))
	for _, s := range subjects {
		i := slices.IndexFunc(l.recentSubjects, func(r subject) bool { return r.key == s.key })
		if i < 0 {
			return nil, false
		}
		records = append(records, l.recent[i])
	}
	return records, true
}

// use notes that the caller has used a record of its own.
func (l *Ledger) use(s subject, record *store.Record) need {
	return max(l.renew(record), l.enter(s, record))
}

// enter puts a record of the caller's into its index, unless it is there.
func (l *Ledger) enter(s subject, record *store.Record) need {
	if record.Index != (store.Key{}) {
		return unchanged
	}
	record.Index = l.book.indexKey(record.Owner)
	if s.kind == taskKind {
		record.TaskID, record.Tenant = s.id, l.tenant
	}
	if record.State == view.InputRequired { // An earlier format does not say whether a call has come since.
		record.Stirred = time.Now().UnixMilli()
	}
	return useful
}

// renew makes a record last for the retention, and a hundredth longer, so that most uses
// need no write.
func (l *Ledger) renew(record *store.Record) need {
	until := time.Now().Add(l.book.Retention)
	if !record.Expires.Before(until) {
		return unchanged
	}
	record.Expires = until.Add(l.book.Retention / 100)
	return useful
}

// ErrUnknown is a cause of a refusal for what has no record.
var ErrUnknown = errors.New("is unknown: it has expired, or was never made through the gateway")

// ErrAnothers is a cause of a refusal for what another caller owns.
var ErrAnothers = errors.New("belongs to another caller")

// ErrGivenOutTwice is a cause of a refusal for what two callers have been given.
var ErrGivenOutTwice = errors.New("belongs to nobody, as the agent has given its id to more than one caller; the agent needs ids that never repeat, such as UUIDs")

// whose tells the operator why a record is not the caller's.
func whose(s subject, record store.Record) error {
	switch {
	case !record.Exists():
		return fmt.Errorf("the %s %w", s.kind, ErrUnknown)
	case record.Owner == nobody:
		return errors.New("the " + s.kind + " was that of a caller who has been forgotten")
	case record.Owner == store.Contested:
		return fmt.Errorf("the %s %w", s.kind, ErrGivenOutTwice)
	}
	return fmt.Errorf("the %s %w", s.kind, ErrAnothers)
}

func storeFailed(err error) *protocol.Error {
	return protocol.Unavailablef(err, "task ownership cannot be checked right now")
}
