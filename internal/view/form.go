// Package view reads, edits and writes A2A messages in every binding and version. Every rule
// and step reads through it, so all of them understand a message in the same way.
//
// A [Message] is a view of bytes that somebody else holds. It reads them when it is first
// asked, and remembers where each member is. A [Value] is one such place. Its members go by
// their JSON names in A2A 1.0, whatever the message's [Form] calls them. Nothing is decoded
// or copied until someone asks for its content.
//
// An edit replaces one span of the bytes, so all that is not edited stays as it was written,
// whether or not this package knows it. A [Writer] makes a new message, and can copy values
// into it from a message of any other form.
//
// Reading never stops at a fault. The message keeps the first one, and a faulty value reads as
// absent, so a caller reads what it needs and then checks [Message.Err] once.
//
// "§" points into the A2A specification v1.0.1.
package view

// Form is the way in which one binding of one version writes messages.
type Form struct {
	dialect dialect
	// enveloped says that the message is a JSON-RPC request or response.
	enveloped bool
	protobuf  bool
	// Base64Twice says that a file's bytes are encoded twice, as the Python SDK does for
	// HTTP+JSON in 0.3. In protobuf, which has no encoding of its own for bytes, that leaves one.
	Base64Twice bool
}

// The forms of A2A 1.0 and 0.3.
var (
	JSONRPC    = Form{dialect: current, enveloped: true}
	JSON       = Form{dialect: current}
	Protobuf   = Form{dialect: current, protobuf: true}
	JSONRPC03  = Form{dialect: rpc03, enveloped: true}
	JSON03     = Form{dialect: proto03}
	Protobuf03 = Form{dialect: proto03, protobuf: true}
	// Tagged03 is JSONRPC03 without the envelope, as a push notification has it.
	Tagged03 = Form{dialect: rpc03}
)

// SharesJSON reports whether a body in one form is one in the other too.
func (f Form) SharesJSON(other Form) bool {
	return f.dialect == other.dialect && !f.protobuf && !other.protobuf
}

// dialect is a set of names for members. A2A 0.3 has two: its JSON-RPC follows a JSON schema,
// and its other bindings follow its proto file.
type dialect int

const (
	current dialect = iota
	rpc03
	proto03
	dialectCount
)

// dialects holds what differs between dialects, apart from the names in schema.go.
var dialects = [dialectCount]struct {
	// name is how an error names the dialect.
	name string
	// states and roles hold the names of those values, by their number.
	states, roles []string
	// tagged says that an object has a member "kind", and that an event has no wrapper.
	tagged bool
	// dataIsObject says that a part's data must be an object, and wrapsData that this lies
	// inside another object.
	dataIsObject, wrapsData bool
	// strict says that readers refuse a member which they do not know.
	strict bool
	// bareResults says that a list of configs is an array by itself, and that no result is null.
	bareResults bool
	// hasSecondNames says that readers differ in the names that they know, and needsOutputModes that
	// some refuse a send's configuration without those, as agents of 0.2 do.
	hasSecondNames, needsOutputModes bool
}{
	current: {name: "A2A 1.0", states: stateNames("TASK_STATE_CANCELED"), roles: roleNames},
	rpc03: {name: "A2A 0.3", states: shortStateNames, roles: []string{"", "user", "agent"}, tagged: true, dataIsObject: true,
		bareResults: true, hasSecondNames: true, needsOutputModes: true},
	proto03: {name: "A2A 0.3 over HTTP+JSON", states: stateNames("TASK_STATE_CANCELLED"), roles: roleNames, dataIsObject: true, wrapsData: true, strict: true},
}

var (
	roleNames       = []string{"ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT"}
	shortStateNames = []string{"unknown", "submitted", "working", "completed", "failed", "canceled", "input-required", "rejected", "auth-required"}
)

func stateNames(canceled string) []string {
	return []string{
		"TASK_STATE_UNSPECIFIED", "TASK_STATE_SUBMITTED", "TASK_STATE_WORKING", "TASK_STATE_COMPLETED", "TASK_STATE_FAILED",
		canceled, "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_REJECTED", "TASK_STATE_AUTH_REQUIRED",
	}
}
