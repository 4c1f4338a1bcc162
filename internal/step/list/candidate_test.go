package list

import (
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
)

// FuzzPageToken checks that a token which is accepted stands for a place that has a token.
func FuzzPageToken(f *testing.F) {
	f.Add(tokenAfter(store.Position{Key: store.Hash("a"), At: time.Unix(1_800_000_000, 5)}))
	f.Fuzz(func(t *testing.T, token string) {
		place, valid := parseToken(token)
		if !valid || place.At.UTC().Year() > 9999 || place.At.UTC().Year() < 0 { // RFC 3339 cannot write these
			return
		}
		if again, valid := parseToken(tokenAfter(place)); !valid || again.Compare(place) != 0 {
			t.Fatalf("%+v came back as %+v", place, again)
		}
	})
}

func TestMissingTaskIsAskedForLessAndLessOften(t *testing.T) {
	ago := func(d time.Duration) time.Time { return time.Now().Add(-d) }
	for _, test := range []struct {
		first, last, config time.Duration
		want                bool
	}{
		{30 * time.Second, 0, time.Hour, true},
		{10 * time.Minute, 4 * time.Minute, time.Hour, false},
		{10 * time.Minute, 6 * time.Minute, time.Hour, true},
		{10 * time.Minute, 4 * time.Minute, time.Minute, true},
	} {
		missing := store.Absence{First: ago(test.first).UnixMilli(), Last: ago(test.last).UnixMilli()}
		if mayBeBack(missing, ago(test.config)) != test.want {
			t.Errorf("%+v", test)
		}
	}
}
