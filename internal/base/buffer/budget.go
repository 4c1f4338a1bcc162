// Package buffer bounds the memory that messages take.
//
// A [Budget] covers one agent. Each call opens an [Account] on it, and charges
// to that whatever grows with a message: a [Buffer] for bytes, or a
// [Reservation] for what a library allocates.
package buffer

import (
	"errors"
	"fmt"
	"sync"
)

// small is the size up to which memory is no more than a connection costs
// anyway. It is outside the budget, so large messages cannot crowd out ordinary
// calls.
const small = 32 << 10

// The reasons why memory is refused.
var (
	// ErrTooLarge means that the message can never fit, so a retry is useless.
	ErrTooLarge = errors.New("the message is over the size limit")
	// ErrOverShare is ErrTooLarge for a call that alone needs more than a caller
	// may hold.
	ErrOverShare = fmt.Errorf("%w: it needs more of max_buffered than one caller may hold", ErrTooLarge)
	// ErrNoRoom means that other calls hold the memory for now.
	ErrNoRoom = errors.New("max_buffered is taken up by large messages")
	// ErrShareTaken is ErrNoRoom when those calls are the same caller's.
	ErrShareTaken = fmt.Errorf("%w: this caller holds its whole share", ErrNoRoom)
)

// Side says whether memory serves a request or a response.
type Side int

// The two sides of a call.
const (
	Request Side = iota
	Response
)

// usage is an amount of memory, and the part of it that serves requests.
type usage struct{ all, requests int64 }

func (u usage) plus(side Side, n int64) usage {
	u.all += n
	if side == Request {
		u.requests += n
	}
	return u
}

func (u usage) exceeds(limit usage) bool { return u.all > limit.all || u.requests > limit.requests }

// Budget is the memory for one agent's large messages. Requests can take only a
// part of it, so that an agent which has done its work can deliver the response.
type Budget struct {
	limit usage // for all callers together
	share usage // for one caller
	alone usage // for a call whose caller holds nothing else

	mu      sync.Mutex
	used    usage
	callers map[string]usage // only those that hold something
}

// NewBudget returns a budget of size bytes, for requests of up to maxBody.
func NewBudget(size, maxBody int64) *Budget {
	b := &Budget{
		limit:   usage{all: size, requests: size / 3 * 2},
		share:   usage{all: size / 2, requests: size / 3},
		callers: map[string]usage{},
	}
	// A share of the smallest budget would not hold the largest request beside
	// its translation.
	translated := 3 * maxBody
	b.alone = usage{
		all:      min(max(b.share.all, translated), b.limit.all),
		requests: min(max(b.share.requests, translated), b.limit.requests),
	}
	return b
}

// Used returns the number of bytes that are charged now.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used.all
}

// Account is one call's use of a budget. It must not be copied once it is in use.
type Account struct {
	budget *Budget
	caller string
	yields bool
	used   usage // guarded by the budget's lock
}

// Account opens an account for a call. Calls with the same caller have one share.
func (b *Budget) Account(caller string) Account { return Account{budget: b, caller: caller} }

// YieldingAccount opens an account for work in the background, which can be tried again later. It gets
// nothing while others hold half of the budget, or the caller's other such accounts an eighth. It takes nothing
// from the caller's share.
func (b *Budget) YieldingAccount(caller string) Account {
	return Account{budget: b, caller: "\x00" + caller, yields: true}
}

// charge adds n bytes to the account. A negative n never fails.
func (a *Account) charge(side Side, n int64) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	call, caller, total := a.used.plus(side, n), b.callers[a.caller].plus(side, n), b.used.plus(side, n)
	switch {
	case n < 0:
	case call.exceeds(b.alone):
		return ErrOverShare
	case a.yields && (total.all-call.all > b.limit.all/2 || caller.all-call.all > b.limit.all/8):
		return ErrNoRoom
	case caller != call && caller.exceeds(b.share):
		return ErrShareTaken
	case total.exceeds(b.limit):
		return ErrNoRoom
	}
	a.used, b.callers[a.caller], b.used = call, caller, total
	if caller.all == 0 {
		delete(b.callers, a.caller)
	}
	return nil
}

// Reservation stands for memory that is allocated elsewhere. It must be released.
type Reservation struct {
	account *Account
	side    Side
	charged int
}

// Reservation returns an empty reservation.
func (a *Account) Reservation(side Side) Reservation { return Reservation{account: a, side: side} }

// Beside returns an empty reservation on the same account and side.
func (r *Reservation) Beside() Reservation { return r.account.Reservation(r.side) }

// Resize makes the reservation cover size bytes. If that fails, it stays as it is.
func (r *Reservation) Resize(size int) error {
	if size <= small {
		size = 0
	}
	if size == r.charged {
		return nil
	}
	err := r.account.charge(r.side, int64(size-r.charged))
	if err == nil {
		r.charged = size
	}
	return err
}

// Release returns the memory to the budget. The reservation may be used again.
func (r *Reservation) Release() { _ = r.Resize(0) } // shrinking cannot fail
