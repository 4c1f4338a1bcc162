package mcp

// These are the tools' JSON schemas. They use only the keywords that every model's API takes.

const sendSchema = `{
	"type": "object",
	"properties": {
		"message": {"type": "string", "description": "What to tell or ask the agent, in plain language."},
		"data": {"type": "object", "additionalProperties": true, "description": "Structured data to send with the message."},
		"files": {"type": "array", "description": "Files to send with the message. Each has exactly one of text, base64 and url.", "items": {
			"type": "object",
			"properties": {
				"name": {"type": "string", "description": "The file's name."},
				"media_type": {"type": "string", "description": "Such as image/png or text/csv."},
				"text": {"type": "string", "description": "The content of a text file."},
				"base64": {"type": "string", "description": "The content of any file, in base64."},
				"url": {"type": "string", "description": "Where the agent can fetch the file."}
			},
			"additionalProperties": false
		}},
		"context_id": {"type": "string", "description": "From an earlier result, to go on with that conversation. Leave it out to start a new one."},
		"task_id": {"type": "string", "description": "From an earlier result whose state is input-required or auth-required, to answer the agent. Otherwise leave it out."}
	},
	"required": ["message"],
	"additionalProperties": false
}`

const taskIDSchema = `{
	"type": "object",
	"properties": {"task_id": {"type": "string", "description": "From an earlier result."}},
	"required": ["task_id"],
	"additionalProperties": false
}`

const listSchema = `{
	"type": "object",
	"properties": {
		"context_id": {"type": "string", "description": "Only the tasks of this conversation."},
		"state": {"type": "string", "enum": [` + stateNames + `], "description": "Only the tasks in this state."},
		"page_size": {"type": "integer", "minimum": 1, "maximum": 100, "description": "The most tasks to return."},
		"page_token": {"type": "string", "description": "The next_page_token of the previous page."}
	},
	"additionalProperties": false
}`

const stateNames = `"submitted", "working", "input-required", "auth-required", "completed", "canceled", "failed", "rejected"`

const (
	summaryProperties = `
		"task_id": {"type": "string"},
		"context_id": {"type": "string"},
		"state": {"type": "string", "enum": [` + stateNames + `, "unknown"]},
		"updated_at": {"type": "string"}`
	errorProperty = `
		"error": {"type": "object", "properties": {
			"kind": {"type": "string"},
			"message": {"type": "string"},
			"request_id": {"type": "string"},
			"retry_after_seconds": {"type": "integer"}
		}}`
)

const taskSchema = `{
	"type": "object",
	"properties": {` + summaryProperties + `,
		"text": {"type": "string", "description": "All that the agent has said."},
		"data": {"type": "array", "items": {}, "description": "The agent's structured data."},
		"files": {"type": "array", "description": "The agent's files. Those without a url are in the result's content.", "items": {
			"type": "object",
			"properties": {"name": {"type": "string"}, "media_type": {"type": "string"}, "url": {"type": "string"}, "size": {"type": "integer"}}
		}},
		"note": {"type": "string", "description": "Where the task stands, and how to go on."},` + errorProperty + `
	}
}`

const pageSchema = `{
	"type": "object",
	"properties": {
		"tasks": {"type": "array", "items": {"type": "object", "properties": {` + summaryProperties + `}}},
		"next_page_token": {"type": "string"},` + errorProperty + `
	}
}`

const findSchema = `{
	"type": "object",
	"properties": {
		"query": {"type": "string", "description": "A few words that the agent's name, description or skills have."},
		"tags": {"type": "array", "items": {"type": "string"}, "description": "Tags that the agent must all have."},
		"offset": {"type": "integer", "minimum": 0, "description": "The next_offset of the previous result."}
	},
	"additionalProperties": false
}`

const foundSchema = `{
	"type": "object",
	"properties": {
		"agents": {"type": "array", "items": {"type": "object", "properties": {
			"agent": {"type": "string", "description": "What the other tools take as their argument agent."},
			"name": {"type": "string"},
			"description": {"type": "string"},
			"tags": {"type": "string"},
			"accepts": {"type": "string"},
			"skills": {"type": "string"}
		}}},
		"total": {"type": "integer"},
		"next_offset": {"type": "integer"},
		"note": {"type": "string"},` + errorProperty + `
	}
}`
