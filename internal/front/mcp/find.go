package mcp

import (
	"fmt"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Directory knows the agents that one caller is offered.
type Directory interface {
	Offers(agent string) bool
	// Find returns an error for a search that asks for too much.
	Find(words string, tags []string) (Found, error)
}

// Found is the result of a search.
type Found struct {
	// Agents has the best match first.
	Agents []Listed
	// HaveAllWords is false if they have only some.
	HaveAllWords bool
	// Undecided counts the agents that cannot check the caller's credential at the moment.
	Undecided int
}

// Listed is an agent, or one of its tenants.
type Listed struct {
	// Agent is the value of the tools' argument.
	Agent string
	Card  *a2apb.AgentCard
	Tags  []string
}

// Limits on a result of find_agents, all of which fills a model's context.
const (
	agentsPerPage = 20
	maxSkillsText = 1200 // bytes for each agent
	maxSearch     = 8 << 10
	maxSearchTags = 32
)

// foundOutput is the structured content that foundSchema describes.
type foundOutput struct {
	Agents     []agentOutput `json:"agents"`
	Total      int           `json:"total"`
	NextOffset int           `json:"next_offset,omitempty"`
	Note       string        `json:"note"`
}

type agentOutput struct {
	Agent       string `json:"agent"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Tags        string `json:"tags,omitempty"`
	Accepts     string `json:"accepts,omitempty"`
	Skills      string `json:"skills,omitempty"`
}

func (c *toolCall) findAgents(a arguments) *sdk.CallToolResult {
	words, tags, offset := a.shortText("query", maxSearch), a.tags(), a.count("offset", 1<<20)
	found, err := c.Directory.Find(words, tags)
	if err != nil {
		a.fail("the search", "is too long: "+err.Error())
	}
	if a.fault != nil {
		c.Refusal = a.fault
		return c.errorResult(a.fault)
	}

	rest := found.Agents[min(offset, len(found.Agents)):]
	output := foundOutput{Agents: []agentOutput{}, Total: len(found.Agents)}
	var text strings.Builder
	for _, listed := range rest[:min(len(rest), agentsPerPage)] {
		described := describeAgent(listed)
		output.Agents = append(output.Agents, described)
		fmt.Fprintf(&text, "agent %q: %s. %s\nTags: %s\nAccepts: %s\n%s\n\n", described.Agent, described.Name, described.Description, described.Tags, described.Accepts, described.Skills)
	}
	output.Note = "To use one, call send_message with its value of agent."
	switch {
	case len(found.Agents) == 0:
		output.Note = "No agent that you may use matches. Try other words, or call find_agents without arguments."
	case !found.HaveAllWords:
		output.Note = "No agent has all the words, and these have some. " + output.Note
	}
	if len(rest) > agentsPerPage {
		output.NextOffset = offset + agentsPerPage
		output.Note += fmt.Sprintf(" There are %d in all. For more, add words or pass offset %d.", output.Total, output.NextOffset)
	}
	if found.Undecided > 0 {
		output.Note += fmt.Sprintf(" %d agents are left out, as they cannot check your credential right now.", found.Undecided)
	}
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text.String() + output.Note}}, StructuredContent: output}
}

func describeAgent(listed Listed) agentOutput {
	card := listed.Card
	skills := withSkills("", card.GetSkills(), maxSkillsText, func(skill *a2apb.AgentSkill) string {
		if examples := skill.GetExamples(); len(examples) > 0 {
			return " Example: " + clipped(examples[0], maxSummary)
		}
		return ""
	})
	return agentOutput{
		Agent: listed.Agent, Name: clipped(card.GetName(), maxName), Description: clipped(card.GetDescription(), maxSummary),
		Tags: clipped(strings.Join(listed.Tags, ", "), 2*maxName), Accepts: clipped(strings.Join(card.GetDefaultInputModes(), ", "), maxName), Skills: strings.TrimSpace(skills),
	}
}

// tags returns the argument of that name. One tag may stand by itself.
func (a arguments) tags() (tags []string) {
	list := a.unquoted(a.get("tags"))
	if !list.IsList() && a.get("tags").IsText() {
		return []string{a.shortText("tags", view.MaxID)}
	} else if !list.IsList() && !list.Empty() {
		a.fail("tags", "must be an array of strings")
		return nil
	}
	for tag := range list.Elements() {
		if !tag.IsText() || len(tags) == maxSearchTags {
			a.fail("tags", fmt.Sprintf("must be an array of up to %d strings", maxSearchTags))
			return nil
		}
		tags = append(tags, tag.TextUpTo(view.MaxID))
	}
	return tags
}
