package upstream

import (
	"net/url"
	"slices"
	"strings"
)

// withOwnQuery returns the query of the agent's interface as it is written, followed by
// the client's parameters. A client cannot replace one of the agent's, which may choose
// among agents or their versions.
func withOwnQuery(own, clients string) string {
	pairs := strings.Split(own, "&")
	owned := len(pairs)
	for pair := range strings.SplitSeq(clients, "&") {
		name := parameterName(pair)
		if pair != "" && !slices.ContainsFunc(pairs[:owned], func(other string) bool { return strings.EqualFold(parameterName(other), name) }) {
			pairs = append(pairs, pair)
		}
	}
	return strings.Join(pairs, "&")
}

// parameterName returns the name in a pair as the most lenient server reads it.
func parameterName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	name, _ = url.QueryUnescape(name)   // a client's malformed query has been refused
	name, _, _ = strings.Cut(name, "[") // Express reads a[]=1 as a
	return name
}
