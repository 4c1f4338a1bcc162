package mcp

import (
	"encoding/json"
	"fmt"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// This file says what the tools are, in words that a model reads.

// Limits on what is taken from the card, in bytes. All of it fills a model's context.
const (
	maxName         = 128
	maxSummary      = 600  // the agent's description, or one skill's
	maxDescription  = 2000 // where some clients cut a tool's description off
	maxInstructions = 8000
	maxExamples     = 3
)

// tool is a tool with what it does.
type tool struct {
	sdk.Tool
	run func(*toolCall, arguments) *sdk.CallToolResult
	// arguments has the names in the tool's input schema.
	arguments []string
}

const listTool = "list_tasks"

// agentTools returns the tools for an agent, which a phrase such as "the agent Billing" names.
func agentTools(agent, sendDescription string, lists bool) []*tool {
	reads := &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true}
	all := []*tool{{
		run: (*toolCall).sendMessage, arguments: []string{"message", "data", "files", "context_id", "task_id"},
		Tool: sdk.Tool{
			Name: "send_message", Title: "Ask " + agent, Description: sendDescription,
			InputSchema: json.RawMessage(sendSchema), OutputSchema: json.RawMessage(taskSchema),
		},
	}, {
		run: (*toolCall).getTask, arguments: []string{"task_id"},
		Tool: sdk.Tool{
			Name: "get_task", Title: "Get a task of " + agent, Annotations: reads,
			Description: "Returns the state of a task of " + agent + ", and what it has produced so far. Use it for a task that send_message left working.",
			InputSchema: json.RawMessage(taskIDSchema), OutputSchema: json.RawMessage(taskSchema),
		},
	}, {
		run: (*toolCall).cancelTask, arguments: []string{"task_id"},
		Tool: sdk.Tool{
			Name: "cancel_task", Title: "Cancel a task of " + agent, Annotations: &sdk.ToolAnnotations{IdempotentHint: true},
			Description: "Asks " + agent + " to stop a task that has not ended.",
			InputSchema: json.RawMessage(taskIDSchema), OutputSchema: json.RawMessage(taskSchema),
		},
	}}
	if !lists {
		return all
	}
	return append(all, &tool{
		run: (*toolCall).listTasks, arguments: []string{"context_id", "state", "page_size", "page_token"},
		Tool: sdk.Tool{
			Name: listTool, Title: "List the tasks of " + agent, Annotations: reads,
			Description: "Lists tasks of " + agent + " with their ids and states. get_task returns what one has produced.",
			InputSchema: json.RawMessage(listSchema), OutputSchema: json.RawMessage(pageSchema),
		},
	})
}

func clipped(text string, most int) string {
	return wire.Clip(strings.Join(strings.Fields(text), " "), most)
}

func usage(wait string) string {
	return "To go on with a conversation, pass the context_id of an earlier result to send_message. " +
		"If the state is input-required, the agent has asked a question: answer it with the same task_id. " +
		"A task that takes longer than " + wait + " is returned as working; fetch it later with get_task."
}

func sendDescription(c Config) string {
	text := fmt.Sprintf("Sends a message to the agent %s, and returns its answer. %s\n\n%s", clipped(c.Card.GetName(), maxName), clipped(c.Card.GetDescription(), maxSummary), usage(c.Wait.String()))
	return withSkills(text, c.Card.GetSkills(), maxDescription, func(*a2apb.AgentSkill) string { return "" })
}

func instructions(c Config) string {
	text := fmt.Sprintf("This server is the agent %s. %s\n\nSay what you want with send_message; the agent chooses among its skills by itself. %s",
		clipped(c.Card.GetName(), maxName), clipped(c.Card.GetDescription(), maxSummary), usage(c.Wait.String()))
	if modes := c.Card.GetDefaultInputModes(); len(modes) > 0 {
		text += " It accepts " + clipped(strings.Join(modes, ", "), maxSummary) + "."
	}
	return withSkills(text, c.Card.GetSkills(), maxInstructions, func(skill *a2apb.AgentSkill) (details string) {
		if tags := skill.GetTags(); len(tags) > 0 {
			details = "\n  Tags: " + clipped(strings.Join(tags, ", "), maxName)
		}
		examples := skill.GetExamples()
		for _, example := range examples[:min(len(examples), maxExamples)] {
			details += "\n  Example: " + clipped(example, maxSummary)
		}
		return details
	})
}

// withSkills adds a list of skills to a text of at most a number of bytes. Each skill gets
// an equal share of the room, so that a long one does not push out the others.
func withSkills(text string, skills []*a2apb.AgentSkill, most int, details func(*a2apb.AgentSkill) string) string {
	if len(skills) == 0 {
		return text
	}
	const leastShare, framing = 40, len("\n- …")
	text += "\n\nIts skills:"
	for i, skill := range skills {
		room := most - len(text) - len("\nThere are 1000000 more.")
		if room < leastShare {
			return text + fmt.Sprintf("\nThere are %d more.", len(skills)-i)
		}
		entry := clipped(skill.GetName(), maxName) + ": " + clipped(skill.GetDescription(), maxSummary) + details(skill)
		text += "\n- " + wire.Clip(entry, max(room/(len(skills)-i), leastShare)-framing)
	}
	return text
}
