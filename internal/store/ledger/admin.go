package ledger

import (
	"context"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds what an operator can do with a caller's tasks, in all tenants.

// Task is a task as the gateway last saw it.
type Task struct {
	ID        string    `json:"id"`
	ContextID string    `json:"context_id,omitempty"`
	Tenant    string    `json:"tenant,omitempty"`
	State     string    `json:"state"`
	Updated   time.Time `json:"updated,omitzero"`
	Expires   time.Time `json:"expires"`
	// Upstream is the address of the replica that has the task.
	Upstream string `json:"upstream,omitempty"`
	// Missing says that the agent did not find the task when a list last asked for it.
	Missing bool `json:"missing,omitempty"`
}

// EachTask visits the caller's tasks.
func (l *Ledger) EachTask(ctx context.Context, visit func(Task) error) error {
	if refusal := l.IndexEarlier(ctx); refusal != nil {
		return refusal.Cause
	}
	return l.eachIn(ctx, store.Holdings, func(_ []store.Entry, records []store.Record) (err error) {
		for _, r := range records {
			if r.TaskID != "" && err == nil {
				err = visit(Task{r.TaskID, r.Text, r.Tenant, r.State.String(), r.Updated.UTC(), r.Expires.UTC(), r.Replica.Address, r.Missing != store.Absence{}})
			}
		}
		return err
	})
}

// eachIn visits the records in a section of the caller's index, some at a time.
func (l *Ledger) eachIn(ctx context.Context, section store.Section, visit func([]store.Entry, []store.Record) error) error {
	for _, owner := range l.owners {
		if err := store.EachRecord(ctx, l.book.Store, l.book.indexKey(owner), store.Span{Section: section}, visit); err != nil {
			return err
		}
	}
	return nil
}

// forever is the lifetime of a successor. Were that to expire, the caller would lose the
// tasks that it has made since.
const forever = 200 * 365 * 24 * time.Hour

// Forget takes all tasks and contexts from the caller, and returns how many tasks its index had.
// They belong to nobody until they expire. Its sealed records are deleted. All of that works on a
// full store. After an error it can be called again.
func (l *Ledger) Forget(ctx context.Context) (forgotten int, _ error) {
	refusal := l.eachEarlier(ctx, func(_ *Ledger, tasks []subject) *protocol.Error {
		keys := make([]store.Key, len(tasks))
		for i, task := range tasks {
			keys[i] = task.key
		}
		disowned, err := l.disown(ctx, keys)
		forgotten += disowned
		if err != nil {
			return storeFailed(err)
		}
		return nil
	})
	if refusal != nil {
		return forgotten, refusal.Cause
	}
	for _, section := range store.ByExpiry {
		err := l.eachIn(ctx, section, func(entries []store.Entry, _ []store.Record) error {
			keys := make([]store.Key, len(entries))
			for i, entry := range entries {
				keys[i] = entry.Key
			}
			disowned, err := l.disown(ctx, keys)
			forgotten += disowned
			return err
		})
		if err != nil {
			return forgotten, err
		}
	}
	// The successors cover all that is in no index, and the calls that are under way.
	var successors []store.Key
	for _, name := range l.names {
		successors = append(successors, l.book.successorKey(name))
	}
	defer l.book.Recount(ctx)
	return forgotten, l.shrink(ctx, successors, func(_ store.Key, record *store.Record) bool {
		record.Owner, record.Expires = store.RandomKey(), time.Now().Add(forever)
		return true
	})
}

// disown takes records from the caller, and returns how many of them were those of tasks.
func (l *Ledger) disown(ctx context.Context, keys []store.Key) (tasks int, _ error) {
	wasTask := map[store.Key]bool{}
	err := l.shrink(ctx, keys, func(key store.Key, record *store.Record) bool {
		switch {
		case !l.owns(*record):
			return false
		case record.Sealed != "":
			*record = record.Deleted()
			return true
		case record.TaskID != "" || record.Index == (store.Key{}): // an index of an earlier format has only tasks
			wasTask[key] = true
		}
		giveTo(nobody, record)
		return true
	})
	return len(wasTask), err
}

// shrink stores each record that change reports as changed, even if the store is full.
func (l *Ledger) shrink(ctx context.Context, keys []store.Key, change func(store.Key, *store.Record) bool) error {
	for range maxAttempts {
		records, err := l.book.Store.Lookup(ctx, keys)
		if err != nil {
			return err
		}
		var changes []store.Change
		for i := range records {
			if change(keys[i], &records[i]) {
				changes = append(changes, store.Change{Key: keys[i], Record: records[i]})
			}
		}
		if madeAll, err := l.book.Store.Shrink(ctx, changes); madeAll || err != nil {
			return err
		}
	}
	return errContended
}

// giveTo gives a record to an owner that is no caller, and drops all that it says of its subject.
func giveTo(owner store.Key, record *store.Record) {
	expires := record.Expires
	*record = record.Deleted()
	record.Owner, record.Expires = owner, expires
}
