package harness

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
)

func SendTool(text string) string {
	return ToJSON(Fields{"name": "send_message", "arguments": Fields{"message": text}})
}

const SayHello = `{"name":"send_message","arguments":{"message":"hello"}}`

// ToolResult is what an MCP client has made of a tool call.
type ToolResult struct {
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

// Text returns all that a model reads in the content.
func (r ToolResult) Text() (text string) {
	for _, content := range r.Content {
		text += content.Text + "\n"
	}
	return text
}

// In fails the test unless the call has left its task in a state.
func (r ToolResult) In(t *testing.T, state string) ToolResult {
	t.Helper()
	if r.IsError || r.Output.State != state {
		t.Fatalf("got %.1000s, want a task that is %s", ToJSON(r), state)
	}
	return r
}

// Failed fails the test unless the result is a tool error of a kind, which says why.
func (r ToolResult) Failed(t *testing.T, kind, why string) {
	t.Helper()
	if !r.IsError || r.Output.Error.Kind != kind || !strings.Contains(r.Text(), why) {
		t.Errorf("got %.1000s, want the tool error %s with %q", ToJSON(r), kind, why)
	}
}

// MCPClient calls a tool of the server at a URL, with an API key.
type MCPClient func(t *testing.T, url, key, tool string, args Fields) ToolResult

// WithHeaders is a transport that adds them.
type WithHeaders Headers

func (h WithHeaders) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	for name, value := range h {
		r.Header.Set(name, value)
	}
	return HTTPClient.Transport.RoundTrip(r)
}

// GoMCP returns the official Go client, at a revision of MCP or else its newest.
func GoMCP(revision string) MCPClient {
	return func(t *testing.T, url, key, tool string, args Fields) ToolResult {
		t.Helper()
		return CallTool(t, &sdk.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: WithHeaders{"X-API-Key": key}}}, revision, tool, args)
	}
}

func CallTool(t *testing.T, transport sdk.Transport, revision, tool string, args Fields) ToolResult {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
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
	Must(t, err)
	defer session.Close()
	if got := session.InitializeResult().ProtocolVersion; revision != "" && got != revision {
		t.Fatalf("the revision is %s, want %s", got, revision)
	}
	params := &sdk.CallToolParams{Name: tool, Arguments: args}
	params.SetProgressToken("p")
	result, err := session.CallTool(ctx, params)
	Must(t, err)
	Must(t, session.Close()) // which waits for the notifications to be handled
	mu.Lock()
	defer mu.Unlock()
	got := Parse[ToolResult](t, []byte(ToJSON(result)))
	got.Progress = progress
	return *got
}

func StartJSMCP(t *testing.T) JSClients { return sharedScript(t, "mcp.mjs") }

func (js JSClients) CallTool(t *testing.T, path string, request Fields) ToolResult {
	t.Helper()
	results, err := js.Run(t, path, request)
	Must(t, err)
	return *Parse[ToolResult](t, results[0])
}

// MCP is an MCPClient: the official TypeScript one.
func (js JSClients) MCP(t *testing.T, url, key, tool string, args Fields) ToolResult {
	t.Helper()
	return js.CallTool(t, "/call", Fields{"url": url, "headers": Headers{"X-API-Key": key}, "tool": tool, "args": args})
}

// Tool calls one at /mcp with the Go client.
func (c *Caddy) Tool(key, tool string, args Fields) ToolResult {
	c.T.Helper()
	return GoMCP("")(c.T, c.URL+"/mcp", key, tool, args)
}

// MCP posts a JSON-RPC request to /mcp, as alice unless the headers say otherwise.
func (c *Caddy) MCP(method, params string, headers ...string) Answer {
	usual := []string{"A2A-Version", "", "Accept", "application/json, text/event-stream", "Mcp-Protocol-Version", "2025-11-25"}
	return c.Call("POST", "/mcp", RPCBody(method, params), append(usual, headers...)...)
}

// SendWithConfig sends a message to the only server in an MCP client's config, and returns the answer.
func SendWithConfig(t *testing.T, config, message string) string {
	t.Helper()
	type server struct {
		Type, URL string
		Headers   Headers
	}
	servers := slices.Collect(maps.Values(Parse[struct{ MCPServers map[string]server }](t, []byte(config)).MCPServers))
	if len(servers) != 1 || servers[0].Type != "http" {
		t.Fatalf("the config is %s", config)
	}
	transport := &sdk.StreamableClientTransport{Endpoint: servers[0].URL, HTTPClient: &http.Client{Transport: WithHeaders(servers[0].Headers)}}
	return CallTool(t, transport, "", "send_message", Fields{"message": message}).In(t, "completed").Output.Text
}

// CallShared calls a tool at /mcp with plain HTTP, as alice unless the headers say otherwise.
func (c *Caddy) CallShared(tool string, args Fields, headers ...string) Answer {
	return c.MCP("tools/call", ToJSON(Fields{"name": tool, "arguments": args}), append([]string{"Accept", "application/json"}, headers...)...)
}
