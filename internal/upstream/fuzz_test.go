package upstream

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// FuzzAgentError checks that any error of an agent's becomes a well-formed one for every client.
func FuzzAgentError(f *testing.F) {
	f.Add(uint16(200), `{"jsonrpc":"2.0","id":1,"error":{"code":-32001,"message":"a","data":[{"@type":"b"}]}}`, "", "")
	f.Add(uint16(404), `{"error":{"code":404,"message":"a","details":[{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"TASK_NOT_FOUND"}]}}`, "", "")
	f.Add(uint16(200), "a%20b", "5", "CAUSAWE")
	bindings := []protocol.Binding{protocol.JSONRPC, protocol.REST, protocol.GRPC}
	f.Fuzz(func(t *testing.T, status uint16, body, grpcStatus, grpcDetails string) {
		header := http.Header{"Grpc-Status": {grpcStatus}, "Grpc-Message": {body}, "Grpc-Status-Details-Bin": {grpcDetails}}
		for _, from := range bindings {
			call := &protocol.Call{Binding: from, Version: protocol.V1, Operation: protocol.GetTask}
			err := ReadError(call, int(status%600), header, call.Response([]byte(body)))
			for _, to := range bindings {
				for _, version := range []protocol.Version{protocol.V1, protocol.V03} {
					w := httptest.NewRecorder()
					(&protocol.Call{Binding: to, Version: version, Operation: protocol.GetTask}).WriteError(w, err)
					if code := w.Header().Get("Grpc-Status"); to == protocol.GRPC && (code == "" || code == "0") ||
						to != protocol.GRPC && (!json.Valid(w.Body.Bytes()) || !bytes.Contains(w.Body.Bytes(), []byte(`"error"`))) {
						t.Fatalf("from %s to %s %s: %v %q", from, to, version, w.Header(), w.Body)
					}
				}
			}
		}
	})
}

// FuzzOwnQuery checks that no query of a client's changes a parameter of the agent's own URL.
func FuzzOwnQuery(f *testing.F) {
	f.Add("a=1&%71ualifier=b&Qualifier[]=c")
	f.Fuzz(func(t *testing.T, clients string) {
		if _, err := url.ParseQuery(clients); err != nil { // the gateway has refused it
			return
		}
		joined := withOwnQuery("qualifier=DEFAULT", clients)
		if query, _ := url.ParseQuery(joined); !slices.Equal(query["qualifier"], []string{"DEFAULT"}) {
			t.Fatalf("got %q", joined)
		}
	})
}
