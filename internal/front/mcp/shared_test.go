package mcp

import (
	"encoding/json"
	"testing"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
)

// FuzzAddressee checks that only a well-formed call goes to an agent, and that reading it changes nothing.
func FuzzAddressee(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_task","arguments":{"\u0061gent":"a","task_id":"T"}}}`)
	f.Add(`{"method":"tools/call","params":{"name":"list_tasks","arguments":"{\"agent\":\"a\"}"}}`)
	f.Fuzz(func(t *testing.T, request string) {
		budget, body := buffer.NewBudget(1<<24, 1<<20), []byte(request)
		memory := budget.Account("")
		agent, _ := Addressee(body, &memory)
		if agent != "" && !json.Valid(body) || string(body) != request || budget.Used() != 0 {
			t.Fatalf("%q goes to %q, and leaves %d bytes in use", body, agent, budget.Used())
		}
	})
}
