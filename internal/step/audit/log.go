package audit

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/internal/store"
)

// This file writes the record. Entries wait in a queue, so that a writer which fails for a while loses none.

const (
	// maxQueued is the most bytes that wait. From half of that on, sends are refused and refusals not recorded.
	maxQueued = 64 << 20
	// patience is how long a send waits for the writer, and a shutdown for the queue.
	patience   = 3 * time.Second
	retryPause = 250 * time.Millisecond
	// maxRecorded is how many messages and artifacts are remembered as being on record.
	maxRecorded = 100_000
)

var (
	errBehind = errors.New("the audit record's writer does not keep up")
	errClosed = errors.New("the audit record has been closed")
)

// Log is one record, which several agents may share. It is safe for concurrent use.
type Log struct {
	out io.WriteCloser
	// onFailure is told of each write that fails, and onLoss of each entry that finds no room.
	onFailure func(error)
	onLoss    func()
	recorded  *lru.Cache[store.Key, extent]
	// Refusals cost a caller nothing, so they could fill any disk. These bound their content, and
	// the entries for callers who are not known.
	refusedBytes, anonymousRefusals *rate.Limiter

	wake, ended chan struct{}

	mu    sync.Mutex
	queue list.List // of *queued
	size  int
	// writingSince is zero unless a write is under way. err is that of the latest write.
	writingSince    time.Time
	err             error
	lost            int
	omittedRefusals int
	closesAt        time.Time
}

type queued struct {
	line []byte
	// result is nil unless a send waits for it. isBegun says that the writer has had any of the line.
	result  chan error
	isBegun bool
}

// NewLog returns a log that writes until it is closed.
func NewLog(out io.WriteCloser, onFailure func(error), onLoss func()) *Log {
	l := &Log{
		out: out, onFailure: onFailure, onLoss: onLoss, wake: make(chan struct{}, 1), ended: make(chan struct{}),
		refusedBytes: rate.NewLimiter(64<<10, 16<<20), anonymousRefusals: rate.NewLimiter(1, 1000),
	}
	l.recorded, _ = lru.New[store.Key, extent](maxRecorded) // fails only for a size below 1
	go l.run()
	return l
}

// EndLine completes one that an earlier process has left unfinished, so that the next entry is not lost in it.
func (l *Log) EndLine() { l.add([]byte("\n")) }

// Err returns why the record cannot be written, or nil.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.obstacle(); err != nil {
		return err
	}
	return l.err
}

// obstacle returns why a send need not even wait for the writer.
func (l *Log) obstacle() error {
	switch {
	case !l.closesAt.IsZero():
		return errClosed
	case l.size > maxQueued/2, !l.writingSince.IsZero() && time.Since(l.writingSince) > patience:
		return errors.Join(errBehind, l.err)
	}
	return nil
}

func (l *Log) push(q *queued) *list.Element {
	l.size += len(q.line)
	l.wakeWriter()
	return l.queue.PushBack(q)
}

func (l *Log) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) remove(e *list.Element) { l.size -= len(l.queue.Remove(e).(*queued).line) }

// add queues a line, and reports whether there was room.
func (l *Log) add(line []byte) bool { return l.addBelow(maxQueued, line) }

// offer is add for a line that must not take the room of others.
func (l *Log) offer(line []byte) { l.addBelow(maxQueued/2, line) }

func (l *Log) addBelow(size int, line []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size > size || !l.closesAt.IsZero() {
		l.lost++
		l.onLoss()
		return false
	}
	l.push(&queued{line: line})
	return true
}

// admitAnonymous reports whether the refusal of an unknown caller is recorded, and then how many before it were not.
func (l *Log) admitAnonymous() (omitted int, isKept bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.anonymousRefusals.Allow() {
		l.omittedRefusals++
		return 0, false
	}
	omitted, l.omittedRefusals = l.omittedRefusals, 0
	return omitted, true
}

// writeNow returns once a line has been written. After an error it never will be, unless the writer has begun with it.
func (l *Log) writeNow(ctx context.Context, line []byte) error {
	result := make(chan error, 1)
	q := &queued{line: line, result: result}
	l.mu.Lock()
	if err := l.obstacle(); err != nil {
		l.mu.Unlock()
		return err
	}
	e := l.push(q)
	l.mu.Unlock()

	ctx, cancel := context.WithTimeoutCause(ctx, patience, errBehind)
	defer cancel()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if q.result == nil { // The writer has been quicker.
		return <-result
	}
	q.result = nil
	if !q.isBegun {
		l.remove(e)
	}
	return context.Cause(ctx)
}

func (l *Log) run() {
	defer close(l.ended)
	for {
		isEmpty, err := l.writeFirst()
		l.mu.Lock()
		closesAt := l.closesAt
		l.mu.Unlock()
		switch {
		case !closesAt.IsZero() && (isEmpty || time.Now().After(closesAt)):
			return
		case isEmpty:
			<-l.wake
		case err != nil:
			l.onFailure(err)
			time.Sleep(retryPause)
		}
	}
}

// writeFirst writes the oldest line. If that fails, so do all sends that wait.
func (l *Log) writeFirst() (isEmpty bool, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost > 0 && l.size < maxQueued/2 && l.err == nil {
		l.push(&queued{line: line(gap{Format: format, Time: now(), Outcome: "lost", Entries: l.lost})})
		l.lost = 0
	}
	first := l.queue.Front()
	if first == nil {
		return true, nil
	}
	q := first.Value.(*queued)
	wasBegun := q.isBegun
	q.isBegun, l.writingSince = true, time.Now()
	l.mu.Unlock()
	written, err := l.out.Write(q.line)
	l.mu.Lock()
	l.err, l.writingSince = err, time.Time{}
	if err == nil {
		l.remove(first)
		q.tell(nil)
		return false, nil
	}

	// What a full disk has taken of a line is completed later, or the next line would be lost in it.
	q.line, q.isBegun, l.size = q.line[written:], wasBegun || written > 0, l.size-written
	for next := first; next != nil; {
		e := next
		next = e.Next()
		if waiting := e.Value.(*queued); waiting.tell(err) && !waiting.isBegun {
			l.remove(e)
		}
	}
	return false, err
}

// tell reports whether a send has waited for the result.
func (q *queued) tell(err error) bool {
	if q.result == nil {
		return false
	}
	q.result <- err
	q.result = nil
	return true
}

// Close writes what waits, as far as the writer takes it in time, and closes that.
func (l *Log) Close() error {
	l.mu.Lock()
	l.closesAt = time.Now().Add(patience)
	l.mu.Unlock()
	l.wakeWriter()
	select {
	case <-l.ended:
	case <-time.After(patience + retryPause):
	}
	l.mu.Lock()
	unwritten, isHanging := l.queue.Len()+l.lost, !l.writingSince.IsZero()
	l.mu.Unlock()
	if unwritten > 0 {
		l.onFailure(fmt.Errorf("%d entries were not written before it was closed", unwritten))
	}
	if isHanging {
		return nil // as closing would hang too
	}
	return l.out.Close()
}
