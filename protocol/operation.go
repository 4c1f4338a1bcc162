// Package protocol reads and writes the A2A wire formats: the eleven operations, their
// names and routes in each binding and version, and the shapes of their errors. It is for
// a gateway that has to decide on a request before it forwards it to an agent.
//
// A [Router] turns a request into a [Call], which says what is asked for, independent of
// binding and version. Anything that two A2A servers could read differently is refused
// here, or rewritten by [Call.Forward] into the one form that was checked. So a decision
// made on a Call also holds for the agent behind the gateway. The Call then gives views of
// the agent's responses, builds further requests, and writes errors in the form that its
// client expects.
//
// "§" points into the A2A specification v1.0.1.
package protocol

import (
	"cmp"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Binding is a protocol binding, spelled as in an Agent Card.
type Binding string

// The bindings of §9 to §11.
const (
	JSONRPC Binding = "JSONRPC"
	REST    Binding = "HTTP+JSON"
	GRPC    Binding = "GRPC"
)

// ParseBinding reads a binding's name as people write it: in any letter case,
// with or without punctuation, and "REST" for HTTP+JSON.
func ParseBinding(name string) (Binding, bool) {
	switch strings.NewReplacer("-", "", "_", "", "+", "", " ", "").Replace(strings.ToUpper(name)) {
	case "JSONRPC", "JSONRPC2.0":
		return JSONRPC, true
	case "HTTPJSON", "REST":
		return REST, true
	case "GRPC":
		return GRPC, true
	}
	return "", false
}

// Operation is an A2A operation, by its 1.0 method name (§5.3).
type Operation string

// The operations of §3.1, and Extension for a method outside the specification
// that the operator lets pass.
const (
	SendMessage          Operation = "SendMessage"
	SendStreamingMessage Operation = "SendStreamingMessage"
	GetTask              Operation = "GetTask"
	ListTasks            Operation = "ListTasks"
	CancelTask           Operation = "CancelTask"
	SubscribeToTask      Operation = "SubscribeToTask"
	CreatePushConfig     Operation = "CreateTaskPushNotificationConfig"
	GetPushConfig        Operation = "GetTaskPushNotificationConfig"
	ListPushConfigs      Operation = "ListTaskPushNotificationConfigs"
	DeletePushConfig     Operation = "DeleteTaskPushNotificationConfig"
	GetExtendedAgentCard Operation = "GetExtendedAgentCard"
	Extension            Operation = "Extension"
)

// The calls that no interface serves. Notification is the agent's callback with news of a task, and
// Download a request for one of its files.
const (
	Notification Operation = "Notification"
	Download     Operation = "Download"
)

// Capability is an optional feature that a card declares (§3.3.4).
type Capability string

// The capabilities that operations depend on, by their card field.
const (
	Streaming         Capability = "streaming"
	PushNotifications Capability = "pushNotifications"
	ExtendedCard      Capability = "extendedAgentCard"
)

// operation is one row of the operations table. Everything that differs between
// operations is a column here, so that a new operation cannot miss a check.
type operation struct {
	name    Operation
	methods string // HTTP methods of the REST route
	route   string
	needs   Capability
	traits  trait
	// params and result are the types of the request's and the response's body.
	params, result *view.Type
}

// namesIn returns the operation's names in a version.
func (o *operation) namesIn(version *VersionTraits) names {
	own := version.renamed[o.name]
	return names{cmp.Or(own.rpc, string(o.name)), cmp.Or(own.grpc, string(o.name)), cmp.Or(own.route, o.route)}
}

// trait is a bit set of an operation's properties.
type trait int

const (
	sendsMessage trait = 1 << iota // the request carries a message
	namesTask                      // the request must name a task
	readOnly                       // it changes nothing, so repeating it does no harm
	streams                        // the response is a stream of events
	yieldsIDs                      // the response is about one task or context, and names it
)

const (
	taskRoute    = "/tasks/{task}"
	configsRoute = taskRoute + "/pushNotificationConfigs"
	configRoute  = configsRoute + "/{config}"
)

var operations = []operation{
	{SendMessage, "POST", "/message:send", "", sendsMessage | yieldsIDs, view.SendParams, view.EventResult},
	{SendStreamingMessage, "POST", "/message:stream", Streaming, sendsMessage | streams | yieldsIDs, view.SendParams, view.EventResult},
	{GetTask, "GET", taskRoute, "", namesTask | readOnly | yieldsIDs, view.GetTaskParams, view.TaskResult},
	{ListTasks, "GET", "/tasks", "", readOnly, view.ListTasksParams, view.TaskPage},
	{CancelTask, "POST", taskRoute + ":cancel", "", namesTask | yieldsIDs, view.CancelTaskParams, view.TaskResult},
	{SubscribeToTask, "GET, POST", taskRoute + ":subscribe", Streaming, namesTask | readOnly | streams | yieldsIDs, view.SubscribeParams, view.EventResult},
	{CreatePushConfig, "POST", configsRoute, PushNotifications, namesTask, view.CreateConfigParams, view.Config},
	{GetPushConfig, "GET", configRoute, PushNotifications, namesTask | readOnly, view.ConfigParams, view.Config},
	{ListPushConfigs, "GET", configsRoute, PushNotifications, namesTask | readOnly, view.ListConfigsParams, view.ConfigPage},
	{DeletePushConfig, "DELETE", configRoute, PushNotifications, namesTask, view.ConfigParams, view.Other},
	{GetExtendedAgentCard, "GET", "/extendedAgentCard", ExtendedCard, readOnly, view.CardParams, view.Other},
}

// method is what a JSON-RPC or gRPC method name stands for: an operation in one version.
type method struct {
	op      Operation
	version Version
}

var rpcMethods, grpcMethods = indexOperations()

func indexOperations() (rpc, grpc map[string]method) {
	rpc, grpc = map[string]method{}, map[string]method{}
	for _, version := range versions {
		for _, o := range operations {
			names := o.namesIn(&version)
			rpc[names.rpc], grpc[version.GRPCService+names.grpc] = method{o.name, version.Version}, method{o.name, version.Version}
		}
	}
	return rpc, grpc
}

// The rows that are not in the table. An extension method has no traits and needs no capability. A
// notification is read as one event of a stream is.
var (
	extensionRow    = operation{params: view.Other, result: view.Other}
	notificationRow = operation{traits: readOnly | streams | yieldsIDs, params: view.Other, result: view.EventResult}
	downloadRow     = operation{traits: readOnly, params: view.Other, result: view.Other}
)

// row returns the operation's row in the table. Each call asks for it about ten times, and
// searching so short a table is quicker than hashing the name.
func (o Operation) row() *operation {
	for i := range operations {
		if operations[i].name == o {
			return &operations[i]
		}
	}
	switch o {
	case Notification:
		return &notificationRow
	case Download:
		return &downloadRow
	default:
		return &extensionRow
	}
}

// ParseOperation finds an operation by its 1.0 or 0.3 JSON-RPC name, in any
// letter case.
func ParseOperation(name string) (Operation, bool) {
	for spelled, m := range rpcMethods {
		if strings.EqualFold(spelled, name) {
			return m.op, true
		}
	}
	if strings.EqualFold(name, string(Extension)) {
		return Extension, true
	}
	return "", false
}

// Needs returns the capability that the operation depends on, or "".
func (o Operation) Needs() Capability { return o.row().needs }

func (o Operation) has(t trait) bool { return o.row().traits&t != 0 }

// ReadOnly reports whether the operation is known to change nothing.
func (o Operation) ReadOnly() bool { return o.has(readOnly) }

// Streams reports whether the response is a stream of events.
func (o Operation) Streams() bool { return o.has(streams) }

// Sends reports whether the operation carries a message.
func (o Operation) Sends() bool { return o.has(sendsMessage) }

// YieldsIDs reports whether the operation's response is a task, a message or an update.
func (o Operation) YieldsIDs() bool { return o.has(yieldsIDs) }

// YieldsContent reports whether the operation's response can hold what the agent has said. A card and push configs do not.
func (o Operation) YieldsContent() bool { return o.YieldsIDs() || o == ListTasks }
