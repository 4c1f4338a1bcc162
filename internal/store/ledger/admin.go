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

// EachTask visits the caller's tasks, some at a time.
func (l *Ledger) EachTask(ctx context.Context, visit func([]Task) error) error {
	return l.eachIndexed(ctx, func(indexed []Indexed) error {
		var tasks []Task
		for _, r := range indexed {
			tasks = append(tasks, Task{r.ID, r.Text, r.Tenant, r.State.String(), r.Updated.UTC(), r.Expires.UTC(), r.Replica.Address, r.Missing != store.Absence{}})
		}
		return visit(tasks)
	})
}

// forever is the lifetime of a successor. Were that to expire, the caller would lose the
// tasks that it has made since.
const forever = 200 * 365 * 24 * time.Hour

// Forget takes all tasks and contexts from the caller, and returns how many tasks its
// index had. They belong to nobody until they expire. After an error it can be called
// again.
func (l *Ledger) Forget(ctx context.Context) (forgotten int, _ error) {
	// Disowning empties the index.
	err := l.EachTask(ctx, func(tasks []Task) error {
		forgotten += len(tasks)
		return l.disown(ctx, tasks)
	})
	if err != nil {
		return forgotten, err
	}
	// The successors cover all that is in no index, and the calls that are under way.
	var successors []subject
	for _, name := range l.names {
		successors = append(successors, subject{key: l.book.successorKey(name)})
	}
	refusal := l.update(ctx, successors, func(_ subject, record *store.Record) (need, *protocol.Error) {
		record.Owner, record.Expires = store.RandomKey(), time.Now().Add(forever)
		return essential, nil
	})
	if refusal != nil {
		return forgotten, refusal.Cause
	}
	return forgotten, nil
}

// disown gives tasks and their contexts to nobody.
func (l *Ledger) disown(ctx context.Context, tasks []Task) error {
	byTenant := map[string][]subject{}
	for _, task := range tasks {
		l.tenant, l.recentSubjects = task.Tenant, nil
		byTenant[task.Tenant] = l.with(l.with(byTenant[task.Tenant], taskKind, task.ID), contextKind, task.ContextID)
	}
	for tenant, subjects := range byTenant {
		l.tenant = tenant
		refusal := l.update(ctx, subjects, func(_ subject, record *store.Record) (need, *protocol.Error) {
			if !l.owns(*record) {
				return unchanged, nil
			}
			giveTo(nobody, record)
			return essential, nil
		})
		if refusal != nil {
			return refusal.Cause
		}
	}
	return nil
}

// giveTo gives a record to an owner that is no caller, and drops all that it says of its subject.
func giveTo(owner store.Key, record *store.Record) {
	expires := record.Expires
	*record = record.Deleted()
	record.Owner, record.Expires = owner, expires
}
