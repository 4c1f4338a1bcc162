package mcp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds the server for several agents. That lists the tools and finds agents. A call for one
// agent is not its to answer: [Addressee] tells which, and the same request goes to that agent's own server.

// agentArgument is the argument that each of an agent's tools has in addition.
const agentArgument = "agent"

const sharedInstructions = "This server leads to several agents. Call find_agents to learn which can do what you want, " +
	"and then pass its value of agent to send_message. Each agent chooses among its skills by itself. Tasks and conversations belong to one agent. "

// NewSharedServer returns a server whose tools are the same, however many agents there are. Its exchanges need a Directory.
func NewSharedServer() *Server {
	all := []*tool{{
		run: (*toolCall).findAgents, arguments: []string{"query", "tags", "offset"},
		Tool: sdk.Tool{
			Name: "find_agents", Title: "Find agents", Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true},
			Description: "Finds the agents that you may use, by words and tags, and says what each can do. Without arguments it lists them all.",
			InputSchema: json.RawMessage(findSchema), OutputSchema: json.RawMessage(foundSchema),
		},
	}}
	for _, t := range agentTools("an agent", "Sends a message to an agent that find_agents has named, and returns its answer. "+usage("the agent's wait"), true) {
		t.InputSchema, t.arguments = withAgent(t.InputSchema.(json.RawMessage)), append(t.arguments, agentArgument)
		t.run = (*toolCall).refuseUnrouted
		all = append(all, t)
	}
	return newServer(Config{}, &sdk.Implementation{Name: "agents", Version: "1"}, sharedInstructions+usage("the agent's wait"), all)
}

// withAgent adds the argument agent to an input schema.
func withAgent(schema json.RawMessage) json.RawMessage {
	var object struct {
		Type                 string                     `json:"type"`
		Properties           map[string]json.RawMessage `json:"properties"`
		Required             []string                   `json:"required"`
		AdditionalProperties bool                       `json:"additionalProperties"`
	}
	_ = json.Unmarshal(schema, &object) // It is our own.
	object.Properties[agentArgument] = json.RawMessage(`{"type": "string", "description": "The agent, as find_agents gives it."}`)
	object.Required = append([]string{agentArgument}, object.Required...)
	extended, _ := json.Marshal(object)
	return extended
}

var agentToolNames = func() (names []string) {
	for _, t := range agentTools("", "", true) {
		names = append(names, t.Name)
	}
	return names
}()

// Addressee returns the agent whose tool a request calls, and whether that is the tool that lists tasks. The
// agent is empty for any other request, and for one that is malformed.
func Addressee(body []byte, memory *buffer.Account) (agent string, listsTasks bool) {
	envelope, object, refusal := splitRequest(body)
	var request struct {
		Method string
		Params struct{ Name string }
	}
	if refusal != nil || json.Unmarshal(envelope, &request) != nil || request.Method != "tools/call" || !slices.Contains(agentToolNames, request.Params.Name) {
		return "", false
	}
	r := reading{copies: memory.Reservation(buffer.Request)}
	defer r.copies.Release()
	object = r.unquoted(object)
	if !object.IsObject() {
		return "", false
	}
	for name, member := range object.Members() {
		if name == agentArgument {
			return member.TextUpTo(8 * view.MaxID), request.Params.Name == listTool
		}
	}
	return "", false
}

// refuseUnrouted answers a call of an agent's tool that has not gone to an agent. An agent that is not offered
// gets the same answer as one that does not exist.
func (c *toolCall) refuseUnrouted(a arguments) *sdk.CallToolResult {
	agent := a.shortText(agentArgument, 2*view.MaxID)
	switch {
	case agent == "":
		a.fail(agentArgument, "is required; find_agents gives its values")
	case c.Directory.Offers(agent):
		a.fault = cmp.Or(a.fault, protocol.Errorf(protocol.UnsupportedOperation, "this agent cannot list its tasks"))
	default:
		a.fail(agentArgument, "is none that you may use here; find_agents gives its values")
	}
	c.Refusal = a.fault
	return c.errorResult(a.fault)
}

// agentNote reminds a model that an id holds for one agent.
func (x *Exchange) agentNote() string {
	if x.Agent == "" {
		return ""
	}
	return fmt.Sprintf(" Each call for this task or conversation needs agent %q.", x.Agent)
}
