package ownership

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/testkit"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// BenchmarkCheck compares a store of a thousand tasks with one of a million, in
// alternating turns. With a thousand in use, only the size of the store differs.
// With all in use, the large one also misses the CPU's caches.
func BenchmarkCheck(b *testing.B) {
	const few, many = 1000, 1_000_000
	for _, kind := range []string{"file", "redis"} {
		b.Run(kind, func(b *testing.B) {
			small, large := fill(b, kind, few), fill(b, kind, many)
			for _, inUse := range []int{few, many} {
				b.Run(fmt.Sprint(inUse, " in use"), func(b *testing.B) {
					var inSmall, inLarge time.Duration
					for b.Loop() {
						inSmall += turn(b, small, few)
						inLarge += turn(b, large, inUse)
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(float64(inSmall)/float64(b.N), "ns/small")
					b.ReportMetric(float64(inLarge)/float64(b.N), "ns/large")
					b.ReportMetric(float64(inLarge)/float64(inSmall), "ratio")
				})
			}
		})
	}
}

func uuid(n int) string { return fmt.Sprintf("0195f3a2-7c1e-7d40-b6a1-%012d", n) }

// fill returns a guard whose store holds tasks of alice's, each with a context.
func fill(b *testing.B, kind string, tasks int) *Guard {
	guard := &Guard{Agent: "agent", Retention: time.Hour}
	if kind == "file" {
		guard.Store = openFile(b, filepath.Join(b.TempDir(), "tasks.db"))
	} else {
		guard.Store = openRedis(b, testkit.StartRedis(b, "--appendonly", "no").Address)
	}
	ledger := guard.Ledger("alice", "")
	var keys []store.Key
	for i := range tasks {
		keys = append(append(keys, ledger.keys(taskKind, uuid(i))...), ledger.keys(contextKind, uuid(i))...)
	}
	for chunk := range slices.Chunk(keys, 10_000) {
		_, err := guard.Store.Claim(b.Context(), chunk, store.Record{Owner: ledger.owner, Expires: time.Now().Add(24 * time.Hour)})
		must(b, err)
	}
	return guard
}

// turn returns the mean time to check a random one of the tasks in use.
func turn(b *testing.B, guard *Guard, inUse int) time.Duration {
	ids := make([]string, 5000)
	for i := range ids {
		ids[i] = uuid(rand.IntN(inUse))
	}
	ctx, started := b.Context(), time.Now()
	for _, id := range ids {
		if err := guard.Ledger("alice", "").Check(ctx, &protocol.Call{TaskID: id}); err != nil {
			b.Fatal(err)
		}
	}
	return time.Since(started) / time.Duration(len(ids))
}
