package ownership

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/testkit"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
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

// BenchmarkList compares a page of 50 among a thousand tasks of other callers with one
// among a million. The caller has 200 tasks. The agent costs next to nothing, so that it
// cannot hide a difference.
func BenchmarkList(b *testing.B) {
	for _, kind := range []string{"file", "redis"} {
		b.Run(kind, func(b *testing.B) {
			small, large := fill(b, kind, few), fill(b, kind, many)
			for _, guard := range []*Guard{small, large} {
				give(b, guard.Ledger("lister", ""), many, many+200)
			}
			compare(b, func() time.Duration { return listTurn(b, small) }, func() time.Duration { return listTurn(b, large) })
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

func uuid(n int) string { return fmt.Sprintf("0195f3a2-7c1e-7d40-b6a1-%012d", n) }

func callerOf(task int) string { return fmt.Sprint("caller ", task/tasksOfACaller) }

const tasksOfACaller = 500

var finished = time.Date(2030, 1, 31, 10, 0, 0, 0, time.UTC)

// fill returns a guard whose store holds so many tasks, each with a context.
func fill(b *testing.B, kind string, tasks int) *Guard {
	guard := &Guard{Agent: "agent", Retention: 100 * time.Hour, Logger: zap.NewNop()}
	if kind == "file" {
		guard.Store = openFile(b, filepath.Join(b.TempDir(), "tasks.db"))
	} else {
		guard.Store = openRedis(b, testkit.StartRedis(b, "--appendonly", "no").Address)
	}
	must(b, guard.Store.Migrated(b.Context()))
	for first := 0; first < tasks; first += 20 * tasksOfACaller {
		var callers sync.WaitGroup // their writes share a transaction
		for from := first; from < min(tasks, first+20*tasksOfACaller); from += tasksOfACaller {
			callers.Go(func() { give(b, guard.Ledger(callerOf(from), ""), from, from+tasksOfACaller) })
		}
		callers.Wait()
	}
	return guard
}

// give makes a range of finished tasks a caller's.
func give(b *testing.B, l *Ledger, from, to int) {
	var subjects []subject
	for i := from; i < to; i++ {
		subjects = append(subjects, l.subject(taskKind, uuid(i)), l.subject(contextKind, uuid(i)))
	}
	refusal := l.update(b.Context(), subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
		if record.Owner = l.owners[0]; s.kind == taskKind {
			noteTask(record, s.id, protocol.TaskStatus{State: a2apb.TaskState_TASK_STATE_COMPLETED, Updated: finished}, nil)
		}
		l.use(s, record)
		return essential, nil
	})
	if refusal != nil {
		b.Error(refusal.Cause)
	}
}

// knowingAgent has every task, and is its own client.
type knowingAgent struct {
	upstream.Receiver
	page string
}

func (*knowingAgent) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	id := request.Call.TaskID
	return to.Result([]byte(`{"id":"` + id + `","contextId":"` + id + `","status":{"state":"TASK_STATE_COMPLETED","timestamp":"2030-01-31T10:00:00Z"}}`))
}

func (*knowingAgent) Header() http.Header { return http.Header{} }

func (a *knowingAgent) Result(page []byte) *protocol.Error {
	a.page = string(page)
	return nil
}

// listTurn returns the mean time to list the first page.
func listTurn(b *testing.B, guard *Guard) time.Duration {
	const lists = 20
	agent, memory := new(knowingAgent), buffer.NewBudget(256<<20, 16<<20).Account("lister")
	request := &upstream.Request{
		Call: &protocol.Call{Operation: protocol.ListTasks, Binding: protocol.REST, Version: protocol.V1},
		HTTP: httptest.NewRequest(http.MethodGet, "/tasks", nil), Body: new(buffer.Buffer), Memory: &memory,
	}
	started := time.Now()
	for range lists {
		u := &Upstream{Agent: agent, Ledger: guard.Ledger("lister", ""), MaxPage: 1 << 20, MaxTask: 1 << 20}
		if err := u.Do(request, agent); err != nil || strings.Count(agent.page, "COMPLETED") != 50 || !strings.Contains(agent.page, `"totalSize":200`) {
			b.Fatalf("%v: %.200s", err, agent.page)
		}
	}
	return time.Since(started) / lists
}

// checkTurn returns the mean time to check a random one of the tasks in use.
func checkTurn(b *testing.B, guard *Guard, inUse int) time.Duration {
	ids, callers := make([]string, 5000), make([]string, 5000)
	for i := range ids {
		task := rand.IntN(inUse)
		ids[i], callers[i] = uuid(task), callerOf(task)
	}
	ctx, started := b.Context(), time.Now()
	for i, id := range ids {
		if err := guard.Ledger(callers[i], "").Check(ctx, &protocol.Call{TaskID: id}); err != nil {
			b.Fatal(err)
		}
	}
	return time.Since(started) / time.Duration(len(ids))
}
