package buffer

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const mib = 1 << 20

func TestBodiesArriveWholeAndReturnTheirMemory(t *testing.T) {
	budget, random := NewBudget(4*mib, mib), rand.NewChaCha8([32]byte{})
	account := budget.Account("alice")
	for _, size := range []int{0, 1, small - 1, small, small + 1, 700_001, mib - 1, mib, mib + 1} {
		for _, claimed := range []int64{-1, int64(size)} {
			body := make([]byte, size)
			_, _ = random.Read(body)
			b := account.Buffer(Request, mib)
			err := b.Fill(iotest.HalfReader(bytes.NewReader(body)), claimed)
			got, _ := io.ReadAll(b.Reader(nil))
			if size > mib && !errors.Is(err, ErrTooLarge) || size <= mib && (err != nil || !bytes.Equal(got, body)) || budget.Used() != 0 {
				t.Errorf("%d bytes, claiming %d: %v, with %d read and %d held", size, claimed, err, len(got), budget.Used())
			}
		}
	}
	if len(budget.callers) != 0 {
		t.Error("a caller that holds nothing is remembered")
	}
}

func TestABodyReservesAboutWhatHasArrived(t *testing.T) {
	for _, claimed := range []int64{-1, 16 * mib, 10*mib + 1} {
		for _, sent := range []int{1, small, 100_000, mib, 3 * mib} {
			budget := NewBudget(256*mib, 16*mib)
			account := budget.Account("alice")
			b := account.Buffer(Request, 16*mib)
			err := b.Fill(io.MultiReader(bytes.NewReader(make([]byte, sent)), iotest.ErrReader(io.ErrNoProgress)), claimed)
			if held := budget.Used(); !errors.Is(err, io.ErrNoProgress) || held > int64(sent)*5/2 || sent > small && held < int64(sent) {
				t.Errorf("%d bytes, claiming %d, hold %d: %v", sent, claimed, held, err)
			}
		}
	}
}

// hold reserves memory for a new call of a caller.
func hold(budget *Budget, caller string, side Side, size int) error {
	account := budget.Account(caller)
	reservation := account.Reservation(side)
	return reservation.Resize(size)
}

func TestSharesAndRoomForResponses(t *testing.T) {
	budget := NewBudget(48*mib, mib)
	for i, step := range []struct {
		caller string
		side   Side
		size   int
		want   error
	}{
		{"alice", Request, 17 * mib, ErrOverShare},
		{"alice", Request, 16 * mib, nil},
		{"alice", Request, small + 1, ErrShareTaken},
		{"alice", Request, small, nil},
		{"alice", Response, 8 * mib, nil},
		{"alice", Response, mib, ErrShareTaken},
		{"bob", Request, 16 * mib, nil},
		{"carol", Request, mib, ErrNoRoom},
		{"carol", Response, 8 * mib, nil},
		{"dave", Response, mib, ErrNoRoom},
		{"dave", Response, small, nil},
	} {
		if err := hold(budget, step.caller, step.side, step.size); err != step.want { //nolint:errorlint // the errors wrap each other
			t.Fatalf("step %d: got %v, want %v", i, err, step.want)
		}
	}
}

func TestTheSmallestBudgetHoldsOneTranslatedCall(t *testing.T) {
	budget := NewBudget(4*mib, mib)
	testkit.Must(t, hold(budget, "alice", Request, 5*mib/2))
	if err := hold(budget, "alice", Response, small+1); !errors.Is(err, ErrShareTaken) {
		t.Errorf("a second call: %v", err)
	}
	testkit.Must(t, hold(budget, "bob", Response, mib))
}

func TestClosedReaderLetsGoOfItsMemory(t *testing.T) {
	budget := NewBudget(4*mib, mib)
	account := budget.Account("alice")
	b := account.Buffer(Request, mib)
	_, err := b.Write(make([]byte, mib))
	testkit.Must(t, err)
	reader := b.Reader(nil)
	testkit.Must(t, reader.Close())
	if n, err := reader.Read(make([]byte, 1)); n > 0 || err == nil || reader.Started() || budget.Used() != 0 {
		t.Errorf("read %d bytes that may be another request's by now: %v, with %d held", n, err, budget.Used())
	}
}

func TestAppendChargesMoreThanWasExpected(t *testing.T) {
	budget := NewBudget(4*mib, mib)
	account := budget.Account("alice")
	b := account.Buffer(Response, mib)
	for _, size := range []int{10, 100_000} {
		testkit.Must(t, b.Append(20, func(out []byte) []byte { return append(out, bytes.Repeat([]byte("x"), size)...) }))
	}
	if !bytes.Equal(b.Bytes(), bytes.Repeat([]byte("x"), 100_010)) || budget.Used() < 100_010 {
		t.Errorf("it has %d bytes, and holds %d", b.Len(), budget.Used())
	}
}

func TestWorkInTheBackgroundYields(t *testing.T) {
	const mib = 1 << 20
	b := NewBudget(64*mib, 4*mib)
	for i, step := range []struct {
		account Account
		size    int
		want    error
	}{
		{b.YieldingAccount("a"), mib, nil}, {b.YieldingAccount("a"), 12 * mib, nil}, {b.YieldingAccount("a"), mib, ErrNoRoom},
		{b.YieldingAccount("b"), mib, nil}, {b.Account("a"), 30 * mib, nil}, {b.YieldingAccount("c"), mib, ErrNoRoom},
	} {
		held := step.account.Reservation(Response)
		if err := held.Resize(step.size); !errors.Is(err, step.want) {
			t.Errorf("step %d: got %v", i, err)
		}
	}
}
