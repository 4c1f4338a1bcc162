package upstream

import (
	"net/http"
	"testing"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// A list drops a task on TaskNotFound, so nothing else may be taken for that.
func TestOnlyTheAgentSaysThatATaskIsGone(t *testing.T) {
	call := &protocol.Call{Binding: protocol.REST, Operation: protocol.GetTask, TaskID: "T"}
	for body, want := range map[string]protocol.Reason{
		`{"error":{"message":"a","details":[{"@type":"x"},{"reason":"TASK_NOT_FOUND"}]}}`: protocol.TaskNotFound,
		`{"error":{"message":"a","details":[{"reason":"METHOD_NOT_FOUND"}]}}`:             protocol.MethodNotFound,
		`{"code":-32001,"message":"a"}`:                                                   protocol.TaskNotFound, // JavaScript 0.3
		`{"message":"Task not found"}`:                                                    protocol.TaskNotFound, // Python 0.3
		`{"detail":"Not Found"}`:                                                          protocol.InvalidAgentResponse,
		`{"message":"no Route matched"}`:                                                  protocol.InvalidAgentResponse,
		`404 page not found`:                                                              protocol.InvalidAgentResponse,
	} {
		if got := ReadError(call, http.StatusNotFound, http.Header{}, call.Response([]byte(body))); got.Reason != want {
			t.Errorf("%s: got %s", body, got.Reason)
		}
	}
}
