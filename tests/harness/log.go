package harness

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

func (c *Caddy) ExpectNotLogged(secrets ...string) {
	c.T.Helper()
	for _, secret := range secrets {
		if strings.Contains(c.Log.String(), secret) {
			c.T.Errorf("the log holds %s", secret)
		}
	}
}

// caddysOwnRace matches a report whose two accesses are both to the byte count that Caddy's
// reverse_proxy keeps for a request body. An HTTP/2 upstream that answers early causes it.
var caddysOwnRace = regexp.MustCompile(`^\n.* by goroutine \d+:\n` + inCaddysBody + `(?:.+\n)+\nPrevious .*\n` + inCaddysBody)

const inCaddysBody = `.*/reverseproxy\.\(\*bodyNopCloserIfNotRead\)\.\w+\(\)\n`

func ReportsRace(log string) bool {
	return slices.ContainsFunc(strings.Split(log, "DATA RACE")[1:], func(report string) bool { return !caddysOwnRace.MatchString(report) })
}

// logEntry has the values of a line of the log by their names, however deeply they are nested.
type logEntry map[string][]string

func (e logEntry) add(name string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for inner, member := range value {
			e.add(inner, member)
		}
	case []any:
		for _, element := range value {
			e.add(name, element)
		}
	default:
		e[name] = append(e[name], fmt.Sprint(value))
	}
}

func (e logEntry) meets(conditions []string) bool {
	return !slices.ContainsFunc(conditions, func(condition string) bool {
		sign := strings.IndexAny(condition, "=~")
		name, want := condition[:sign], condition[sign+1:]
		return !slices.ContainsFunc(e[name], func(got string) bool { return got == want || condition[sign] == '~' && strings.Contains(got, want) })
	})
}

// Logged counts the lines of the log that meet all conditions, as [Caddy.AwaitLog] takes them.
func (c *Caddy) Logged(conditions ...string) int { return countEntries(c.Log.String(), conditions) }

func countEntries(log string, conditions []string) (count int) {
	for line := range strings.Lines(log) {
		var members map[string]any
		if entry := (logEntry{}); json.Unmarshal([]byte(line), &members) == nil {
			entry.add("", members)
			if entry.meets(conditions) {
				count++
			}
		}
	}
	return count
}

// AwaitLog waits for a line of the log that meets all conditions. "name=value" asks for a field with that
// value, and "name~text" for one that holds the text, such as a provider's code within a cause.
func (c *Caddy) AwaitLog(conditions ...string) {
	c.T.Helper()
	read := 0
	Eventually(c.T, fmt.Sprintf("the log to have %q", conditions), func() bool {
		unread := c.Log.String()[read:]
		read += strings.LastIndexByte(unread, '\n') + 1
		return countEntries(unread, conditions) > 0
	})
}
