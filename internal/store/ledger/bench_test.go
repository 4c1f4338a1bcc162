package ledger

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const few, many = 1000, 1_000_000

// BenchmarkCheck compares a store of a thousand tasks with one of a million, in
// alternating turns. With a thousand in use, only the size of the store differs.
// With all in use, the large one also misses the CPU's caches.
func BenchmarkCheck(b *testing.B) {
	for _, kind := range []string{"file", "redis"} {
		b.Run(kind, func(b *testing.B) {
			small, large := fill(b, kind, few), fill(b, kind, many)
			for _, inUse := range []int{few, many} {
				b.Run(fmt.Sprint(inUse, " in use"), func(b *testing.B) {
					compare(b, func() time.Duration { return checkTurn(b, small, few) }, func() time.Duration { return checkTurn(b, large, inUse) })
				})
			}
		})
	}
}

func compare(b *testing.B, small, large func() time.Duration) {
	var inSmall, inLarge time.Duration
	for b.Loop() {
		inSmall += small()
		inLarge += large()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(inSmall)/float64(b.N), "ns/small")
	b.ReportMetric(float64(inLarge)/float64(b.N), "ns/large")
	b.ReportMetric(float64(inLarge)/float64(inSmall), "ratio")
}

// These serve the list's benchmark, which cannot be in this package.
var (
	Fill, Give, Compare = fill, give, compare
	Few, Many           = few, many
)

func uuid(n int) string { return fmt.Sprintf("0195f3a2-7c1e-7d40-b6a1-%012d", n) }

func callerOf(task int) string { return fmt.Sprint("caller ", task/tasksOfACaller) }

const tasksOfACaller = 500

var finished = time.Date(2030, 1, 31, 10, 0, 0, 0, time.UTC)

// fill returns a book whose store holds so many tasks, each with a context.
func fill(b *testing.B, kind string, tasks int) *Book {
	book := &Book{Agent: "agent", Retention: 100 * time.Hour, Logger: zap.NewNop()}
	if kind == "file" {
		book.Store = openFile(b, filepath.Join(b.TempDir(), "tasks.db"))
	} else {
		book.Store = openRedis(b, testkit.StartRedis(b, "--appendonly", "no").Address)
	}
	must(b, book.Store.Migrated(b.Context()))
	for first := 0; first < tasks; first += 20 * tasksOfACaller {
		var callers sync.WaitGroup // their writes share a transaction
		for from := first; from < min(tasks, first+20*tasksOfACaller); from += tasksOfACaller {
			callers.Go(func() { give(b, book.Ledger(callerOf(from), ""), from, from+tasksOfACaller) })
		}
		callers.Wait()
	}
	return book
}

// give makes a range of finished tasks a caller's.
func give(b *testing.B, l *Ledger, from, to int) {
	var subjects []subject
	for i := from; i < to; i++ {
		subjects = append(subjects, l.subject(taskKind, uuid(i)), l.subject(contextKind, uuid(i)))
	}
	refusal := l.update(b.Context(), subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
		record.Owner = l.owners[0]
		if s.kind == taskKind {
			noteTask(record, s.id, view.Status{State: view.Completed, Updated: finished}, nil, false)
		}
		l.use(s, record)
		return essential, nil
	})
	if refusal != nil {
		b.Error(refusal.Cause)
	}
}

// checkTurn returns the mean time to check a random one of the tasks in use.
func checkTurn(b *testing.B, book *Book, inUse int) time.Duration {
	ids, callers := make([]string, 5000), make([]string, 5000)
	for i := range ids {
		task := rand.IntN(inUse)
		ids[i], callers[i] = uuid(task), callerOf(task)
	}
	ctx, started := b.Context(), time.Now()
	for i, id := range ids {
		if err := book.Ledger(callers[i], "").Check(ctx, &protocol.Call{TaskID: id}); err != nil {
			b.Fatal(err)
		}
	}
	return time.Since(started) / time.Duration(len(ids))
}
