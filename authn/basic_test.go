package authn_test

import (
	"net/netip"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
)

// passwords returns a login function for alice, whose password is "right", and a count of
// the password hashes computed.
func passwords(t *testing.T) (func(user, password string, from netip.Addr) string, *atomic.Int64) {
	hashes := new(atomic.Int64)
	p := only(authn.NewBasic([]authn.Account{{Caller: "alice"}}, func(_, password []byte) bool {
		hashes.Add(1)
		return string(password) == "right"
	}))(t)
	return func(user, password string, from netip.Addr) string {
		r := request("Authorization", "")
		r.SetBasicAuth(user, password)
		return outcome(p, r, from)
	}, hashes
}

func TestEachPasswordIsHashedOnce(t *testing.T) {
	login, hashes := passwords(t)
	for range 2 {
		expect(t, "right", login("alice", "right", home), "alice")
		expect(t, "wrong", login("alice", "wrong", home), "bad_password")
		expect(t, "an unknown user with another's password", login("nobody", "right", home), "bad_password")
		expect(t, "hashes, the unknown user's too", hashes.Load(), 3)
	}
}

func TestPasswordGuessesAreThrottled(t *testing.T) {
	login, hashes := passwords(t)
	expect(t, "before", login("alice", "right", home), "alice")
	started := time.Now()
	together(200, func(i int) { login("alice", strconv.Itoa(i), home) })
	if most := 1 + 6 + int64(time.Since(started).Seconds()/10); hashes.Load() > most {
		t.Errorf("%d hashes, want at most %d", hashes.Load(), most)
	}
	expect(t, "a further guess", login("alice", "guess", home), "throttled")
	expect(t, "a caller known at that address", login("alice", "right", home), "alice")
	expect(t, "another address", login("alice", "guess", away), "bad_password")

	// One host has a whole /64, and a right guess is not told from a wrong one.
	for i := range 6 {
		login("alice", "guess", netip.MustParseAddr("2001:db8::"+strconv.Itoa(i)))
	}
	expect(t, "the same /64", login("alice", "right", netip.MustParseAddr("2001:db8::ffff")), "throttled")
}
