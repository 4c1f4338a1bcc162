// Package protocol reads and writes the A2A wire formats: the eleven operations, their
// names and routes in each binding and version, and the shapes of their errors. It is for
// a gateway that has to decide on a request before it forwards it to an agent.
//
// A [Router] turns a request into a [Call], which says what is asked for, independent of
// binding and version. Anything that two A2A servers could read differently is refused
// here, or rewritten by [Call.Forward] into the one form that was checked. So a decision
// made on a Call also holds for the agent behind the gateway. The Call then reads the
// agent's responses, and writes results and errors in the form that its client expects.
//
// "§" points into the A2A specification v1.0.1.
package protocol

import (
	"strings"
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

// Version is a protocol version as major.minor.
type Version string

// The versions that the gateway speaks.
const (
	V1  Version = "1.0"
	V03 Version = "0.3"
)

// ParseVersion reads a version, ignoring its patch number (§3.6).
func ParseVersion(text string) (Version, bool) {
	for _, v := range [...]Version{V1, V03} {
		rest, ok := strings.CutPrefix(text, string(v))
		if ok && (rest == "" || len(rest) > 1 && rest[0] == '.' && strings.Trim(rest[1:], "0123456789") == "") {
			return v, true
		}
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
	rpc03   string // JSON-RPC method in 0.3; in 1.0 it is the name
	grpc03  string // gRPC method in 0.3, where it differs from the name
	methods string // HTTP methods of the REST route
	route   string
	route03 string // below /v1, where it differs from route
	needs   Capability
	traits  trait
}

// routeIn returns the operation's REST route in a version.
func (o operation) routeIn(v Version) string {
	if v == V03 && o.route03 != "" {
		return o.route03
	}
	return o.route
}

// trait is a bit set of an operation's properties.
type trait int

const (
	sendsMessage trait = 1 << iota // the request carries a message
	namesTask                      // the request must name a task
	setsWebhook                    // the request must hold a push notification config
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
	{name: SendMessage, rpc03: "message/send", methods: "POST", route: "/message:send",
		traits: sendsMessage | yieldsIDs},
	{name: SendStreamingMessage, rpc03: "message/stream", methods: "POST", route: "/message:stream",
		needs: Streaming, traits: sendsMessage | streams | yieldsIDs},
	{name: GetTask, rpc03: "tasks/get", methods: "GET", route: taskRoute,
		traits: namesTask | readOnly | yieldsIDs},
	{name: ListTasks, rpc03: "tasks/list", methods: "GET", route: "/tasks",
		traits: readOnly},
	{name: CancelTask, rpc03: "tasks/cancel", methods: "POST", route: taskRoute + ":cancel",
		traits: namesTask | yieldsIDs},
	{name: SubscribeToTask, rpc03: "tasks/resubscribe", grpc03: "TaskSubscription", methods: "GET, POST", route: taskRoute + ":subscribe",
		needs: Streaming, traits: namesTask | readOnly | streams | yieldsIDs},
	{name: CreatePushConfig, rpc03: "tasks/pushNotificationConfig/set", methods: "POST", route: configsRoute,
		needs: PushNotifications, traits: namesTask | setsWebhook},
	{name: GetPushConfig, rpc03: "tasks/pushNotificationConfig/get", methods: "GET", route: configRoute,
		needs: PushNotifications, traits: namesTask | readOnly},
	{name: ListPushConfigs, rpc03: "tasks/pushNotificationConfig/list", grpc03: "ListTaskPushNotificationConfig", methods: "GET", route: configsRoute,
		needs: PushNotifications, traits: namesTask | readOnly},
	{name: DeletePushConfig, rpc03: "tasks/pushNotificationConfig/delete", methods: "DELETE", route: configRoute,
		needs: PushNotifications, traits: namesTask},
	{name: GetExtendedAgentCard, rpc03: "agent/getAuthenticatedExtendedCard", grpc03: "GetAgentCard", methods: "GET", route: "/extendedAgentCard", route03: "/card",
		needs: ExtendedCard, traits: readOnly},
}

// method is what a JSON-RPC or gRPC method name stands for: an operation in one version.
type method struct {
	op      Operation
	version Version
}

const (
	grpcService   = "/lf.a2a.v1.A2AService/"
	grpcService03 = "/a2a.v1.A2AService/"
)

var rpcMethods, grpcMethods = indexOperations()

func indexOperations() (rpc, grpc map[string]method) {
	rpc, grpc = map[string]method{}, map[string]method{}
	for _, o := range operations {
		rpc[string(o.name)] = method{o.name, V1}
		rpc[o.rpc03] = method{o.name, V03}
		grpc[grpcService+string(o.name)] = method{o.name, V1}
		if o.grpc03 == "" {
			o.grpc03 = string(o.name)
		}
		grpc[grpcService03+o.grpc03] = method{o.name, V03}
	}
	return rpc, grpc
}

// notInTable is the row of an extension method, which has no traits and needs no capability.
var notInTable operation

// row returns the operation's row in the table. Each call asks for it about ten times, and
// searching so short a table is quicker than hashing the name.
func (o Operation) row() *operation {
	for i := range operations {
		if operations[i].name == o {
			return &operations[i]
		}
	}
	return &notInTable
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

// YieldsIDs reports whether [Call.ReadAnswer] applies to the operation's response.
func (o Operation) YieldsIDs() bool { return o.has(yieldsIDs) }
