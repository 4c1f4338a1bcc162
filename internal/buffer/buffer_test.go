package buffer

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/caddya2a/caddy-a2a/internal/testkit"
)

func TestBodiesArriveWholeAndReturnTheirMemory(t *testing.T) {
	const limit = 1 << 20
	budget, random := NewBudget(4*limit), rand.NewChaCha8([32]byte{})
	for _, size := range []int{0, 1, small - 1, small, small + 1, limit - 1, limit, limit + 1} {
		for _, claimed := range []int64{-1, int64(size)} {
			body := make([]byte, size)
			_, _ = random.Read(body)
			b := budget.New(limit)
			err := b.Fill(iotest.HalfReader(bytes.NewReader(body)), claimed)
			got, _ := io.ReadAll(b.Reader())
			if size > limit && !errors.Is(err, ErrTooLarge) || size <= limit && (err != nil || !bytes.Equal(got, body)) || budget.free.Load() != 4*limit {
				t.Errorf("%d bytes, claiming %d: %v, with %d read and %d free", size, claimed, err, len(got), budget.free.Load())
			}
		}
	}
}

func TestBudgetBindsOnlyLargeBodies(t *testing.T) {
	budget := NewBudget(1 << 20)
	liar, first, second, ordinary := budget.New(1<<20), budget.New(1<<20), budget.New(1<<20), budget.New(1<<20)
	testkit.Must(t, liar.Fill(strings.NewReader("{"), 1<<20))
	_, err := first.Write(make([]byte, 1<<20))
	testkit.Must(t, err)
	if _, err := second.Write(make([]byte, small+1)); !errors.Is(err, ErrNoRoom) {
		t.Errorf("past the budget: %v", err)
	}
	_, err = ordinary.Write(make([]byte, small))
	testkit.Must(t, err)

	reader := first.Reader()
	testkit.Must(t, reader.Close())
	_, err = second.Write(make([]byte, 1<<20))
	testkit.Must(t, err)
	if n, err := reader.Read(make([]byte, 1)); n > 0 || err == nil {
		t.Error("a closed reader reads memory that is now another request's")
	}
}
