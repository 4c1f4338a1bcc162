package audit

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds the format of the record, which docs/audit.md describes.

const format = 1

// Call is what all entries of one call have in common.
type Call struct {
	RequestID string `json:"request_id"`
	// CallID is the gateway's own. A client can choose the request id, and use it again.
	CallID    string             `json:"call_id"`
	Agent     string             `json:"agent"`
	Caller    string             `json:"caller,omitempty"`
	Scheme    string             `json:"scheme,omitempty"`
	Issuer    string             `json:"issuer,omitempty"`
	Tenant    string             `json:"tenant,omitempty"`
	Operation protocol.Operation `json:"operation,omitempty"`
	TaskID    string             `json:"task_id,omitempty"`
	ContextID string             `json:"context_id,omitempty"`
}

// Direction says which way a message goes.
type Direction string

// The directions.
const (
	Request      Direction = "request"
	Response     Direction = "response"
	Notification Direction = "notification"
)

// Outcome says what has become of a message.
type Outcome string

// The outcomes.
const (
	Passed  Outcome = "passed"
	Refused Outcome = "refused"
	// Repeat is a send that has been answered with the result of an earlier one.
	Repeat Outcome = "repeat"
	// Failed is an error in place of a response.
	Failed Outcome = "failed"
)

type entry struct {
	Format int    `json:"format"`
	Time   string `json:"time"`
	Call
	Direction Direction `json:"direction"`
	Outcome   Outcome   `json:"outcome"`
	State     string    `json:"state,omitempty"`
	// Size is the sum of those of the parts. For a request it includes those that are omitted.
	Size            int      `json:"size"`
	Parts           []part   `json:"parts"`
	OmittedParts    int      `json:"omitted_parts,omitzero"`
	OmittedRefusals int      `json:"omitted_refusals,omitzero"`
	Error           *failure `json:"error,omitzero"`
}

// The roles and the kinds of a part.
const (
	userRole, agentRole                       = "user", "agent"
	textKind, dataKind, fileKind, unknownKind = "text", "data", "file", "unknown"
)

type part struct {
	Role       string         `json:"role"`
	MessageID  string         `json:"message_id,omitempty"`
	ArtifactID string         `json:"artifact_id,omitempty"`
	Kind       string         `json:"kind"`
	Text       string         `json:"text,omitempty"`
	Data       jsontext.Value `json:"data,omitzero"`
	Name       string         `json:"name,omitempty"`
	MediaType  string         `json:"media_type,omitempty"`
	URL        string         `json:"url,omitempty"`
	Size       int            `json:"size"`
	SHA256     string         `json:"sha256,omitempty"`
	IsCut      bool           `json:"cut,omitzero"`
}

type failure struct {
	Kind      protocol.Reason `json:"kind"`
	Message   string          `json:"message"`
	Rule      string          `json:"rule,omitempty"`
	FromAgent bool            `json:"from_agent,omitzero"`
}

// gap is the line that stands where entries are missing.
type gap struct {
	Format  int     `json:"format"`
	Time    string  `json:"time"`
	Outcome Outcome `json:"outcome"`
	Entries int     `json:"entries"`
	Parts   []part  `json:"parts"`
}

// now returns the time with a fixed length, so that entries can be sorted by its text.
func now() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000000Z") }

// lenient takes all data that the gateway lets pass.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func line[T entry | gap](value T) []byte {
	encoded, _ := json.Marshal(value, lenient) // Its data has been checked, and all else is plain.
	return append(encoded, '\n')
}
