package agentcard_test

import (
	"net/url"
	"strings"
	"testing"
)

func TestEndpointsOfACardWithSeveralAddresses(t *testing.T) {
	for _, test := range []struct {
		name, cardAt, want string
		listed             []string
	}{
		{"gRPC first, on its own ports", "http://a:3", "JSONRPC 1.0, HTTP+JSON 0.3", []string{"GRPC 1.0 a:1", "GRPC 0.3 a:2", "JSONRPC 1.0 http://a:3/rpc", "HTTP+JSON 0.3 http://a:3"}},
		{"fetched from another address", "http://b:4", "JSONRPC 1.0", []string{"GRPC 1.0 a:1", "JSONRPC 1.0 http://a:3"}},
		{"in a file", "card.json", "JSONRPC 1.0", []string{"GRPC 1.0 a:1", "JSONRPC 1.0 http://a:3"}},
		{"fetched from the port of gRPC", "http://a:1", "JSONRPC 1.0", []string{"GRPC 1.0 a:1", "JSONRPC 1.0 http://a:3"}},
		{"spellings of this machine", "", "GRPC 1.0, JSONRPC 1.0, JSONRPC 0.3, HTTP+JSON 1.0", []string{
			"GRPC 1.0 [::]:1", "JSONRPC 1.0 http://LOCALHOST:1", "JSONRPC 0.3 http://127.0.0.1:1", "HTTP+JSON 1.0 http://[::1]:1", "GRPC 0.3 localhost:2",
		}},
		{"every address of a host", "", "GRPC 1.0, JSONRPC 1.0", []string{"GRPC 1.0 0.0.0.0:1", "JSONRPC 1.0 http://a:1", "GRPC 0.3 b:1"}},
		{"JSON at two addresses", "", "JSONRPC 1.0", []string{"JSONRPC 1.0 http://a:1", "HTTP+JSON 1.0 http://a:2"}},
		{"JSON at two addresses, of which one has the card", "http://a:2/card.json", "HTTP+JSON 1.0", []string{"JSONRPC 1.0 http://a:1", "HTTP+JSON 1.0 http://0.0.0.0:2"}},
		{"only gRPC", "http://a:3", "GRPC 0.3", []string{"GRPC 0.3 a:1", "GRPC 1.0 a:2"}},
	} {
		_, read := canonical(t, card(interfaces(test.listed...)))
		endpoints, dropped := read.Endpoints(new(url.URL), test.cardAt)
		var got []string
		for _, e := range endpoints {
			got = append(got, string(e.Binding)+" "+string(e.Version))
		}
		if strings.Join(got, ", ") != test.want || len(endpoints)+len(dropped) != len(test.listed) {
			t.Errorf("%s: got %q and the warnings %v, want %s", test.name, got, dropped, test.want)
		}
	}
}
