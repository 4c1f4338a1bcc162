package replica

import (
	"slices"
	"strings"
	"testing"
)

// pool reads addresses, of which those that start with "!" are unhealthy.
func pool(addresses string) (upstreams []Upstream) {
	for address := range strings.FieldsSeq(addresses) {
		address, down := strings.CutPrefix(address, "!")
		upstreams = append(upstreams, Upstream{address, !down})
	}
	return upstreams
}

// attempts returns the upstreams that a route leads to, one after the other. The
// fallback takes the first that it may.
func attempts(route *Route, upstreams []Upstream) string {
	var chosen []string
	for more := true; more; more = route.Retry() {
		i := route.Choose(upstreams, func(excluded []int) int {
			for i, upstream := range upstreams {
				if upstream.Healthy && !slices.Contains(excluded, i) {
					return i
				}
			}
			return -1
		})
		if i >= 0 {
			chosen = append(chosen, upstreams[i].Address)
		}
	}
	return strings.Join(chosen, " ")
}

func TestRouteTriesItsHomeAndThenEachOther(t *testing.T) {
	for upstreams, want := range map[string]string{
		"a:1 b:1 c:1":     "b:1 a:1 c:1",
		"c:1 a:1 b:1":     "b:1 c:1 a:1", // by address
		"c:2 a:2 b:2":     "b:2 c:2 a:2", // by host
		"b:7 b:8 b:9":     "b:8 b:7 b:9", // by position
		"a:1 !b:1 c:1":    "a:1 c:1",
		"a:1":             "a:1",
		"!a:1 !b:1":       "",
		"unix//a unix//b": "unix//b unix//a",
	} {
		if got := attempts(&Route{Home: Replica{"b:1", 1}}, pool(upstreams)); got != want {
			t.Errorf("%s: got %q, want %q", upstreams, got, want)
		}
	}
}

func TestRouteTakesTheHomeThatAnotherCallHasSettled(t *testing.T) {
	route := &Route{Settle: func(Replica) Replica { return Replica{"b:1", 1} }}
	if got := attempts(route, pool("a:1 b:1")); got != "b:1 a:1" || !route.Diverted() {
		t.Errorf("got %q", got)
	}
}

func TestRetryingEndsWhenNoProxyChooses(t *testing.T) {
	route := new(Route)
	route.Choose(pool("a:1 b:1 c:1"), func([]int) int { return 0 })
	if first, second := route.Retry(), route.Retry(); !first || second {
		t.Errorf("after one choice, Retry said %v and then %v", first, second)
	}
}
