package dedupe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// This file keeps the record of a first send up to date.

// phase says how far a first send has got.
type phase string

const (
	// running waits for the agent's answer.
	running phase = "running"
	// hasTask and hasReply have been answered with a task and with a Message. The record's content is
	// that Message, unless it was too large.
	hasTask  phase = "task"
	hasReply phase = "reply"
	// unknown has ended without an answer, and may have run.
	unknown phase = "unknown"
	// didNothing is not stored. The record is deleted instead.
	didNothing phase = ""
)

// note is the label of a send's record, as JSON. It is part of the stored format.
type note struct {
	Phase phase `json:"phase"`
	// Holder is a random name for the first send.
	Holder string `json:"holder"`
	// Until is when a running send counts as lost with its gateway, in Unix milliseconds.
	Until int64 `json:"until,omitzero"`

	TaskID string `json:"task,omitempty"`
	// Address and Position are those of the replica that has the task.
	Address  string `json:"address,omitempty"`
	Position int    `json:"position,omitzero"`
	// ReturnedEarly says that the agent has answered a blocking send with a task that was still under way.
	ReturnedEarly bool `json:"returned_early,omitzero"`
}

// readNote takes a label that cannot be read for that of a send with an unknown result.
func readNote(label string) (n note) {
	if json.Unmarshal([]byte(label), &n) != nil {
		return note{Phase: unknown}
	}
	return n
}

const (
	// lease is how long the repeats of a running send wait after its gateway has died.
	lease      = 10 * time.Second
	renewPause = lease / 4
	// A result that the store has failed to take is offered again after each retryPause, for retryFor.
	retryPause = 500 * time.Millisecond
	retryFor   = 10 * time.Minute
)

// claim is a first send's hold on its record. It must be concluded.
type claim struct {
	records sealed.Records
	window  time.Duration
	log     func() *zap.Logger

	mu sync.Mutex
	// record is as it was last stored. After a write that may or may not have been made, it is stale.
	record  sealed.Record
	isStale bool
	// note and content are what the record is to hold.
	note        note
	content     []byte
	concludedAt time.Time
	timer       *time.Timer
}

// newClaim returns nil if the record has been taken since it was read.
func newClaim(records sealed.Records, record sealed.Record, window time.Duration, log func() *zap.Logger) (*claim, error) {
	c := &claim{records: records, window: window, log: log, record: record, note: note{Phase: running, Holder: rand.Text()}}
	c.mu.Lock()
	defer c.mu.Unlock()
	swapped, err := c.swap()
	switch {
	case swapped:
		c.timer = time.AfterFunc(renewPause, c.onTimer)
		return c, nil
	case err != nil: // The store may have the record all the same, and would keep the repeat from going through.
		c.note.Phase, c.concludedAt, c.timer = didNothing, time.Now(), time.AfterFunc(retryPause, c.onTimer)
	}
	return nil, err
}

// conclude stores the send's result. A later call may replace that.
func (c *claim) conclude(result note, content []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result.Holder = c.note.Holder
	c.note, c.content, c.concludedAt = result, content, time.Now()
	if err := c.save(); err != nil {
		c.log().Warn("the result of a send is not stored yet, so a repeat may be told that it is unknown", zap.String("event", "reply_not_stored"), zap.Error(err))
	}
}

func (c *claim) onTimer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.save() // which sees to the next attempt
}

// save brings the store up to date, and sets the timer if that has to be done again.
func (c *claim) save() (err error) {
	for swapped := false; !swapped && err == nil; {
		if c.isStale {
			var stored sealed.Record
			stored, err = c.records.Get(context.Background(), c.record.Key)
			if err != nil {
				break
			}
			if readNote(stored.Label).Holder != c.note.Holder { // It was never stored, or its caller has been forgotten.
				c.timer.Stop()
				return nil
			}
			c.record = stored
		}
		swapped, err = c.swap()
	}
	switch {
	case err != nil && (c.note.Phase == running || time.Since(c.concludedAt) < retryFor):
		c.timer.Reset(retryPause)
	case c.note.Phase == running:
		c.timer.Reset(renewPause)
	default:
		c.timer.Stop()
	}
	return err
}

func (c *claim) swap() (swapped bool, err error) {
	c.record.Label, c.record.Content, c.record.Expires = "", c.content, time.Now().Add(c.window)
	if c.note.Phase == running {
		// The record outlasts the lease by the window, or a repeat of a lost send would run again.
		c.note.Until, c.record.Expires = time.Now().Add(lease).UnixMilli(), c.record.Expires.Add(lease)
	}
	if c.note.Phase != didNothing {
		label, _ := json.Marshal(c.note) // texts and numbers always encode
		c.record.Label = string(label)
	}
	swapped, err = c.records.Swap(context.Background(), &c.record)
	c.isStale = !swapped
	return swapped, err
}
