package push

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// queue lists the notifications that wait for one hook. Its record exists only while some do, and is
// due at the next try or, if it has a holder, when the lease lapses. Each notification's body is a
// record of its own.
type queue struct {
	Hook store.Key `json:"hook"`
	// Caller and Endpoint are hashes, by which the tries under way are counted.
	Caller   store.Key `json:"caller"`
	Endpoint store.Key `json:"endpoint"`
	// Name is random, and Added counts the notifications that the queue has had. They make an entry's id.
	Name    string  `json:"name"`
	Added   int     `json:"added"`
	Waiting []entry `json:"waiting"`
	// Holder is the relay that has the lease.
	Holder string `json:"holder,omitempty"`
	// Failures counts the tries that have failed in a row, and Rejections those of the first entry
	// in which the endpoint has called it bad.
	Failures   int    `json:"failures,omitzero"`
	Rejections int    `json:"rejections,omitzero"`
	LastError  string `json:"error,omitempty"`

	record sealed.Record
}

// entry is a notification in a queue. Its JSON is short, as a whole queue is written for each change.
type entry struct {
	Number int `json:"n"`
	// At is when the notification arrived, in Unix milliseconds.
	At   int64 `json:"t"`
	Size int   `json:"s"`
	Kind kind  `json:"k,omitzero"`
	// Settles says that the task has ended or waits for its client.
	Settles bool `json:"e,omitzero"`
	// Version is that of the body, as the client may set its config again in another.
	Version protocol.Version `json:"v"`
	// Artifact is a hash of the id of the artifact in an update.
	Artifact store.Key `json:"a,omitzero"`
}

// kind says what a notification makes obsolete. The values are part of the stored format.
type kind int

const (
	otherKind kind = iota
	taskKind
	statusKind
	// artifactKind replaces an artifact, and chunkKind adds to one.
	artifactKind
	chunkKind
)

func entryFor(notification *view.Message, version protocol.Version) entry {
	event := notification.Event()
	e := entry{At: time.Now().UnixMilli(), Size: len(notification.Bytes()), Settles: view.Settled(event.Status().State), Version: version}
	switch event.Kind {
	case view.TaskEvent:
		e.Kind = taskKind
	case view.StatusEvent:
		e.Kind = statusKind
	case view.ArtifactEvent:
		e.Kind = chunkKind
		id := event.Get("artifact").Get("artifactId").TextUpTo(view.MaxURL)
		e.Artifact = store.Hash(id)
		if id != "" && !event.Get("append").Bool(false) { // Artifacts without ids are not one and the same.
			e.Kind = artifactKind
		}
	default:
	}
	return e
}

// id is the same on each try.
func (q *queue) id(e entry) string { return q.Name + "-" + strconv.Itoa(e.Number) }

func (q *queue) bodyKeys(entries ...entry) (keys []store.Key) {
	for _, e := range entries {
		keys = append(keys, store.Hash("notification", q.id(e)))
	}
	return keys
}

// readQueue returns an empty queue for a record that does not exist.
func readQueue(record sealed.Record) (q *queue, err error) {
	if record.Label == "" {
		return &queue{record: record}, nil
	}
	q, err = decode[queue](record, queueLabel)
	if err == nil {
		q.record = record
	}
	return q, err
}

func (r *Relay) loadQueue(ctx context.Context, hook store.Key) (*queue, error) {
	records, err := r.vault.Lookup(ctx, queueKey(hook))
	if err != nil {
		return nil, err
	}
	return readQueue(records[0])
}

// keptBeyond is how long a notification is stored after RetryFor, for a gateway that was down then.
const keptBeyond = 24 * time.Hour

func (r *Relay) deadline(e entry) time.Time { return time.UnixMilli(e.At).Add(r.RetryFor) }

// queueRecord returns the queue's record with its present values, which deletes an empty one.
func (r *Relay) queueRecord(q *queue) *sealed.Record {
	if len(q.Waiting) == 0 {
		q.record.Label = ""
		return &q.record
	}
	q.record.Index, q.record.Expires = r.schedule, r.deadline(q.Waiting[len(q.Waiting)-1]).Add(keptBeyond)
	return encode(&q.record, queueLabel, q)
}

// add returns the entry with its number.
func (q *queue) add(hook *Hook, e entry) entry {
	if len(q.Waiting) == 0 {
		*q = queue{Name: rand.Text(), record: q.record}
		q.record.Due = time.Time{}
	}
	q.Added++
	e.Number = q.Added
	q.Hook, q.Caller, q.Endpoint, q.record.Owner = hook.record.Key, store.Hash(hook.QuotaKey), hook.endpoint(), hook.record.Owner
	q.Waiting = append(q.Waiting, e)
	return e
}

// remove takes out the entries that match, and returns them.
func (q *queue) remove(matches func(entry) bool) (removed []entry) {
	if len(q.Waiting) > 0 && matches(q.Waiting[0]) {
		q.Rejections = 0
	}
	q.Waiting = slices.DeleteFunc(q.Waiting, func(e entry) bool {
		if matches(e) {
			removed = append(removed, e)
		}
		return matches(e)
	})
	return removed
}

func (e entry) is(other entry) bool { return e.Number == other.Number }

// bound limits a queue.
type bound struct{ entries, bytes int }

func (b bound) holds(size bound) bool { return size.entries <= b.entries && size.bytes <= b.bytes }

func (b bound) with(e entry) bound { return bound{b.entries + 1, b.bytes + e.Size} }

func (q *queue) size() (size bound) {
	for _, e := range q.Waiting {
		size = size.with(e)
	}
	return size
}

// trim brings the queue within a bound, and returns what it has taken out. The superseded entries go
// first, and then the oldest. The newest always stays, and so does the one with the task's last state.
func (q *queue) trim(most bound) (superseded, overflowed []entry) {
	left := q.size()
	if most.holds(left) {
		return nil, nil
	}
	takeOut := func(mayGo func(entry) bool) []entry {
		chosen := map[int]bool{}
		for _, e := range q.Waiting[:len(q.Waiting)-1] {
			if !most.holds(left) && mayGo(e) {
				chosen[e.Number], left = true, bound{left.entries - 1, left.bytes - e.Size}
			}
		}
		return q.remove(func(e entry) bool { return chosen[e.Number] })
	}

	// Each of these is the number of the latest entry that has a whole task, a state or a whole artifact.
	lastTask, lastState, lastWhole := 0, 0, map[store.Key]int{}
	for _, e := range q.Waiting {
		switch e.Kind {
		case taskKind:
			lastTask, lastState = e.Number, e.Number
		case statusKind:
			lastState = e.Number
		case artifactKind:
			lastWhole[e.Artifact] = e.Number
		default:
		}
	}
	superseded = takeOut(func(e entry) bool {
		return e.Kind != otherKind && e.Number < lastTask || e.Kind == statusKind && e.Number < lastState || e.Number < lastWhole[e.Artifact]
	})
	return superseded, takeOut(func(e entry) bool { return e.Number != lastState })
}
