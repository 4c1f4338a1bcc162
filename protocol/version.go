package protocol

import (
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Version is a protocol version as major.minor.
type Version string

// The versions that the gateway speaks.
const (
	V1  Version = "1.0"
	V03 Version = "0.3"
	// defaultVersion is the one that a request asks for if it names none (§3.6.2).
	defaultVersion = V03
)

// VersionTraits is one row of the table of versions. Whatever differs between versions is a
// column here, or else in the schema of package view.
type VersionTraits struct {
	Version          Version
	ExtensionsHeader string
	// RESTPrefix follows the path of an HTTP+JSON interface, and GRPCService starts that of a gRPC method.
	RESTPrefix, GRPCService string
	// ConfigIDParam is the JSON-RPC parameter that names a push notification config.
	ConfigIDParam string

	// NotificationForm and NotificationType are the form and the media type of a push notification (§4.3.3).
	NotificationForm view.Form
	NotificationType string

	// NotifiesWithTask says that a push notification is the whole task, and never an update.
	NotifiesWithTask bool
	// HasTenants and HasListTasks say that the version defines those.
	HasTenants, HasListTasks bool
	// PagesConfigs says that push notification configs are listed in pages, and not as one array.
	PagesConfigs bool
	// StreamsBeginWithTask says so of a stream of updates (§3.1.2), and of a subscription (§3.1.6).
	StreamsBeginWithTask bool
	// MessageEndsTask says that a message which ends a stream is the answer, even after a working task.
	MessageEndsTask bool
	// MetadataOnEveryCall says that a call on a task may have metadata, whatever its operation.
	MetadataOnEveryCall bool
	// ZeroHistoryMeansAll says that some agents take a historyLength of 0 for no limit.
	ZeroHistoryMeansAll bool
	// LegacyCard says that clients read the fields of a 0.3 card.
	LegacyCard bool

	// typedErrors says that errors have details with types (§3.3.2), in every binding.
	typedErrors bool
	// hasMediaType says that HTTP+JSON servers know application/a2a+json.
	hasMediaType bool
	forms        map[Binding]view.Form
	// renamed holds the names of operations where they are not those of 1.0.
	renamed map[Operation]names
}

// names are those of an operation in the three bindings.
type names struct{ rpc, grpc, route string }

var versions = [...]VersionTraits{{
	Version: V1, ExtensionsHeader: "A2a-Extensions", GRPCService: "/lf.a2a.v1.A2AService/", ConfigIDParam: "id",
	NotificationForm: view.JSON, NotificationType: mediaA2AJSON,
	HasTenants: true, HasListTasks: true, PagesConfigs: true, StreamsBeginWithTask: true, typedErrors: true, hasMediaType: true,
	forms: map[Binding]view.Form{JSONRPC: view.JSONRPC, REST: view.JSON, GRPC: view.Protobuf},
}, {
	Version: V03, ExtensionsHeader: "X-A2a-Extensions", RESTPrefix: "/v1", GRPCService: "/a2a.v1.A2AService/", ConfigIDParam: "pushNotificationConfigId",
	NotificationForm: view.Tagged03, NotificationType: mediaJSON, NotifiesWithTask: true,
	MessageEndsTask: true, MetadataOnEveryCall: true, ZeroHistoryMeansAll: true, LegacyCard: true,
	forms: map[Binding]view.Form{JSONRPC: view.JSONRPC03, REST: view.JSON03, GRPC: view.Protobuf03},
	renamed: map[Operation]names{
		SendMessage:          {rpc: "message/send"},
		SendStreamingMessage: {rpc: "message/stream"},
		GetTask:              {rpc: "tasks/get"},
		ListTasks:            {rpc: "tasks/list"},
		CancelTask:           {rpc: "tasks/cancel"},
		SubscribeToTask:      {rpc: "tasks/resubscribe", grpc: "TaskSubscription"},
		CreatePushConfig:     {rpc: "tasks/pushNotificationConfig/set"},
		GetPushConfig:        {rpc: "tasks/pushNotificationConfig/get"},
		ListPushConfigs:      {rpc: "tasks/pushNotificationConfig/list", grpc: "ListTaskPushNotificationConfig"},
		DeletePushConfig:     {rpc: "tasks/pushNotificationConfig/delete"},
		GetExtendedAgentCard: {rpc: "agent/getAuthenticatedExtendedCard", grpc: "GetAgentCard", route: "/card"},
	},
}}

// Traits returns the version's row in the table, or that of 1.0 for a version without one.
func (v Version) Traits() *VersionTraits {
	for i := range versions {
		if versions[i].Version == v {
			return &versions[i]
		}
	}
	return &versions[0]
}

// ParseVersion reads a version, ignoring its patch number (§3.6).
func ParseVersion(text string) (Version, bool) {
	for i := range versions {
		rest, ok := strings.CutPrefix(text, string(versions[i].Version))
		if ok && (rest == "" || len(rest) > 1 && rest[0] == '.' && strings.Trim(rest[1:], "0123456789") == "") {
			return versions[i].Version, true
		}
	}
	return "", false
}
