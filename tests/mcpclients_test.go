package tests

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// toolResult is what an MCP client has made of a tool call.
type toolResult struct {
	IsError bool
	Content []struct {
		Type, Text, MIMEType, URI, Name string
		Data                            []byte
		Resource                        struct {
			URI, MIMEType, Text string
			Blob                []byte
		}
	}
	Output struct {
		TaskID    string `json:"task_id"`
		ContextID string `json:"context_id"`
		State     string
		Text      string
		Data      []json.RawMessage
		Tasks     []struct {
			TaskID string `json:"task_id"`
		}
		NextPageToken string `json:"next_page_token"`
		Agents        []struct{ Agent, Name, Skills string }
		Total         int
		Note          string
		Error         struct{ Kind, Message string }
	} `json:"structuredContent"`
	// Progress has the message of each notification.
	Progress []string
}

// text returns all that a model reads in the content.
func (r toolResult) text() (text string) {
	for _, content := range r.Content {
		text += content.Text + "\n"
	}
	return text
}

// in fails the test unless the call has left its task in a state.
func (r toolResult) in(t *testing.T, state string) toolResult {
	t.Helper()
	if r.IsError || r.Output.State != state {
		t.Fatalf("got %.1000s, want a task that is %s", toJSON(r), state)
	}
	return r
}

// failed fails the test unless the result is a tool error of a kind, which says why.
func (r toolResult) failed(t *testing.T, kind, why string) {
	t.Helper()
	if !r.IsError || r.Output.Error.Kind != kind || !strings.Contains(r.text(), why) {
		t.Errorf("got %.1000s, want the tool error %s with %q", toJSON(r), kind, why)
	}
}

// mcpClient calls a tool of the server at a URL, with an API key.
type mcpClient func(t *testing.T, url, key, tool string, args fields) toolResult

// withHeaders is a transport that adds them.
type withHeaders headers

func (h withHeaders) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	for name, value := range h {
		r.Header.Set(name, value)
	}
	return httpClient.Transport.RoundTrip(r)
}

// goMCP returns the official Go client, at a revision of MCP or else its newest.
func goMCP(revision string) mcpClient {
	return func(t *testing.T, url, key, tool string, args fields) toolResult {
		t.Helper()
		return callTool(t, &sdk.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: withHeaders{"X-API-Key": key}}}, revision, tool, args)
	}
}

func callTool(t *testing.T, transport sdk.Transport, revision, tool string, args fields) toolResult {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var mu sync.Mutex
	var progress []string
	client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) {
			mu.Lock()
			defer mu.Unlock()
			progress = append(progress, r.Params.Message)
		},
	})
	session, err := client.Connect(ctx, transport, &sdk.ClientSessionOptions{ProtocolVersion: revision})
	must(t, err)
	defer session.Close()
	if got := session.InitializeResult().ProtocolVersion; revision != "" && got != revision {
		t.Fatalf("the revision is %s, want %s", got, revision)
	}
	params := &sdk.CallToolParams{Name: tool, Arguments: args}
	params.SetProgressToken("p")
	result, err := session.CallTool(ctx, params)
	must(t, err)
	must(t, session.Close()) // which waits for the notifications to be handled
	mu.Lock()
	defer mu.Unlock()
	got := parse[toolResult](t, []byte(toJSON(result)))
	got.Progress = progress
	return *got
}

func startJSMCP(t *testing.T) jsClients {
	address := testkit.FreeAddress(t)
	node(t, address, "mcp.mjs", port(address))
	return jsClients(address)
}

func (js jsClients) callTool(t *testing.T, path string, request fields) toolResult {
	t.Helper()
	results, err := js.run(t, path, request)
	must(t, err)
	return *parse[toolResult](t, results[0])
}

// mcp is an mcpClient: the official TypeScript one.
func (js jsClients) mcp(t *testing.T, url, key, tool string, args fields) toolResult {
	t.Helper()
	return js.callTool(t, "/call", fields{"url": url, "headers": headers{"X-API-Key": key}, "tool": tool, "args": args})
}

// tool calls one at /mcp with the Go client.
func (c *caddy) tool(key, tool string, args fields) toolResult {
	c.t.Helper()
	return goMCP("")(c.t, c.url+"/mcp", key, tool, args)
}

// mcp posts a JSON-RPC request to /mcp, as alice unless the headers say otherwise.
func (c *caddy) mcp(method, params string, headers ...string) answer {
	usual := []string{"A2A-Version", "", "Accept", "application/json, text/event-stream", "Mcp-Protocol-Version", "2025-11-25"}
	return c.call("POST", "/mcp", rpcBody(method, params), append(usual, headers...)...)
}

// sendWithConfig sends a message to the only server in an MCP client's config, and returns the answer.
func sendWithConfig(t *testing.T, config, message string) string {
	t.Helper()
	type server struct {
		Type, URL string
		Headers   headers
	}
	servers := slices.Collect(maps.Values(parse[struct{ MCPServers map[string]server }](t, []byte(config)).MCPServers))
	if len(servers) != 1 || servers[0].Type != "http" {
		t.Fatalf("the config is %s", config)
	}
	transport := &sdk.StreamableClientTransport{Endpoint: servers[0].URL, HTTPClient: &http.Client{Transport: withHeaders(servers[0].Headers)}}
	return callTool(t, transport, "", "send_message", fields{"message": message}).in(t, "completed").Output.Text
}
