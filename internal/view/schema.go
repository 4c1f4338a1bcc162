package view

import (
	"cmp"
	"slices"
)

// This file describes A2A's objects in both versions. JSON is read under the names of every
// dialect, since servers that speak both versions accept some names of either.

var (
	kindMember = readOnly("kind")

	fileType = newType(
		member("raw", bytesField, 0, 2).called("bytes", rpc03).called("fileWithBytes", proto03),
		text("url", 0, 1).which(saysURL).called("uri", rpc03).called("fileWithUri", proto03).evenIfEmpty(),
		text("mediaType", 0, 3).called("mimeType", rpc03, proto03),
		text("filename", 0, 4).which(saysText).called("name", rpc03, proto03),
	)
	dataWrapper = newType(member("data", structField, 0, 1))
	partType    = newType(
		kindMember.only(rpc03),
		text("text", 1, 1).which(saysText).evenIfEmpty(),
		member("raw", bytesField, 2, 0),
		text("url", 3, 0).which(saysURL).evenIfEmpty(),
		object("file", fileType, 0, 2),
		member("data", valueField, 4, 3),
		// 0.3 defines these two only for files. Its JSON-RPC is offered them on other parts too.
		text("mediaType", 7, 0).only(current, rpc03),
		text("filename", 6, 0).which(saysText).only(current, rpc03),
		member("metadata", structField, 5, 4),
		readOnly("type"), // of earlier versions
	)
	messageType = newType(
		kindMember,
		text("messageId", 1, 1).evenIfEmpty(),
		text("contextId", 2, 2),
		text("taskId", 3, 3),
		member("role", roleField, 4, 4).evenIfEmpty(),
		object("parts", partType, 5, 5).list().called("content", proto03).evenIfEmpty(),
		member("metadata", structField, 6, 6),
		text("extensions", 7, 7).list(),
		text("referenceTaskIds", 8, 8).list().only(current, rpc03),
	).tagged("message")
	artifactType = newType(
		text("artifactId", 1, 1).evenIfEmpty(),
		text("name", 2, 3).which(saysText),
		text("description", 3, 4).which(saysText),
		object("parts", partType, 4, 5).list().evenIfEmpty(),
		member("metadata", structField, 5, 6),
		text("extensions", 6, 7).list(),
		readOnly("index"), readOnly("append"), readOnly("lastChunk"), // of earlier versions
	)
	statusType = newType(
		member("state", stateField, 1, 1).evenIfEmpty(),
		object("message", messageType, 2, 2),
		member("timestamp", timeField, 3, 3),
	)
	statusMember = object("status", statusType, 3, 3).evenIfEmpty()

	// Task is a task by itself, as a page of tasks holds it.
	Task = newType(
		kindMember,
		text("id", 1, 1).isRequired(),
		text("contextId", 2, 2).evenIfEmpty(),
		statusMember,
		object("artifacts", artifactType, 4, 4).list(),
		object("history", messageType, 5, 5).list(),
		member("metadata", structField, 6, 6),
		readOnly("sessionId"), // of earlier versions
	).tagged("task")
	statusUpdateType = newType(
		kindMember,
		text("taskId", 1, 1).isRequired(),
		text("contextId", 2, 2).evenIfEmpty(),
		member("metadata", structField, 4, 5),
		statusMember,
		member("final", boolField, 0, 4),
	).tagged("status-update")
	artifactUpdateType = newType(
		kindMember,
		text("taskId", 1, 1).isRequired(),
		text("contextId", 2, 2).evenIfEmpty(),
		member("metadata", structField, 6, 6),
		object("artifact", artifactType, 3, 3).isRequired(),
		member("append", boolField, 4, 4),
		member("lastChunk", boolField, 5, 5),
	).tagged("artifact-update")

	authenticationType = newType(text("scheme", 1, 0), text("schemes", 0, 1).list(), text("credentials", 2, 2))
	webhookType        = newType(
		tenant, text("id", 2, 1), text("taskId", 3, 0), text("url", 4, 2).isRequired(), text("token", 5, 3),
		object("authentication", authenticationType, 6, 4),
	)
	// configFields are those of a push notification config. 1.0 has the webhook's members
	// beside the task's id, and 0.3 in an object of their own.
	configFields = []field{
		tenant, text("taskId", 3, 0).only(current, rpc03), text("id", 2, 0), text("url", 4, 0).isRequired(), text("token", 5, 0),
		object("authentication", authenticationType, 6, 0),
	}
	configurationType = newType(
		text("acceptedOutputModes", 1, 1).list(),
		member("historyLength", numberField, 3, 3),
		member("blocking", boolField, 0, 4),
		member("returnImmediately", boolField, 4, 0),
		object("taskPushNotificationConfig", webhookType, 2, 2).called("pushNotificationConfig", rpc03).called("pushNotification", proto03),
	)
)

// Members that several requests have. 0.3's proto file names a task as the resource
// "tasks/{id}", in "name" or "parent".
var (
	tenant       = text("tenant", 1, 0)
	taskAsID     = text("taskId", 2, 0).called("id", current, rpc03)
	taskAsName   = text("name", 0, 1).only(proto03)
	taskAsParent = text("parent", 0, 1).only(proto03)
)

// The types of the operations' parameters. They serve for writing, and for reading protobuf.
var (
	SendParams = newType(
		tenant,
		object("message", messageType, 2, 1).alias("request").isRequired(),
		object("configuration", configurationType, 3, 2),
		member("metadata", structField, 4, 3),
	)
	GetTaskParams    = newType(tenant, taskAsID, taskAsName, member("historyLength", numberField, 3, 2))
	CancelTaskParams = newType(tenant, taskAsID, taskAsName, member("metadata", structField, 3, 2).only(current, rpc03))
	SubscribeParams  = newType(tenant, taskAsID, taskAsName)
	// 0.3's JSON-RPC does not define ListTasks, and those that have it differ in its spelling.
	ListTasksParams = newType(
		tenant,
		text("contextId", 2, 1).twice("context_id"),
		member("status", stateField, 3, 2),
		member("pageSize", numberField, 4, 3).twice("page_size"),
		text("pageToken", 5, 4).twice("page_token"),
		member("historyLength", numberField, 6, 5).twice("history_length"),
		member("statusTimestampAfter", timeField, 7, 6).twice("last_updated_after").alias("lastUpdatedAfter", "lastUpdatedTime"),
		member("includeArtifacts", boolField, 8, 7).twice("include_artifacts"),
	)
	CreateConfigParams = newType(append(slices.Clip(configFields),
		object("pushNotificationConfig", webhookType, 0, 0).only(rpc03),
		taskAsParent, text("configId", 0, 2).only(proto03), object("config", Config, 0, 3).only(proto03),
	)...)
	ConfigParams = newType(
		tenant, text("taskId", 2, 0).called("id", rpc03), taskAsName, text("id", 3, 0).called("pushNotificationConfigId", rpc03),
	)
	ListConfigsParams = newType(
		text("tenant", 4, 0), text("taskId", 1, 0).called("id", rpc03), taskAsParent,
		member("pageSize", numberField, 2, 2).only(current, proto03), text("pageToken", 3, 3),
	)
	CardParams = newType(tenant)

	// AnyParams reads the parameters of every operation in JSON, where a JSON-RPC request may
	// name its method last. It also has the members of such a request, to find them where
	// they do not belong.
	AnyParams = newType(slices.Concat(SendParams.fields, ListTasksParams.fields, CreateConfigParams.fields, []field{
		taskAsName, readOnly("pushNotificationConfigId"), readOnly("jsonrpc"), readOnly("method"), readOnly("params"),
	})...)
	rpcRequest = newType(readOnly("jsonrpc"), readOnly("method"), readOnly("id"), object("params", AnyParams, 0, 0))
)

// The types of the operations' results.
var (
	// wrappers are the members of a StreamResponse. A SendMessageResponse has the first two.
	wrappers = []field{
		object(string(TaskEvent), Task, 1, 1),
		object(string(MessageEvent), messageType, 2, 2).alias("msg"),
		object(string(StatusEvent), statusUpdateType, 3, 3),
		object(string(ArtifactEvent), artifactUpdateType, 4, 4),
	}
	// anyEvent reads JSON, where an event may lack its wrapper, or be an HTTP+JSON error.
	anyEvent = newType(slices.Concat(wrappers, Task.fields, messageType.fields, statusUpdateType.fields, artifactUpdateType.fields,
		[]field{readOnly("error").which(saysError), readOnly("code")})...)

	EventResult = result(newType(wrappers...), anyEvent)
	TaskResult  = result(newType(Task.fields...).tagged(Task.tag), anyEvent)
	TaskPage    = result(newType(
		object("tasks", Task, 1, 1).list().evenIfEmpty(),
		text("nextPageToken", 2, 2).twice("next_page_token").evenIfEmpty(),
		member("pageSize", numberField, 3, 0).only(current, rpc03, proto03).twice("page_size").evenIfEmpty(),
		member("totalSize", numberField, 4, 3).twice("total_size").evenIfEmpty(),
	), nil)
	Config     = result(newType(append(slices.Clip(configFields), text("name", 0, 1).only(), object("pushNotificationConfig", webhookType, 0, 2))...), nil)
	ConfigPage = result(newType(object("configs", Config, 1, 1).list(), text("nextPageToken", 2, 2).only(current, proto03)), nil)
	// Other is a body whose members no step reads.
	Other = result(newType(), nil)

	// RPCError is a JSON-RPC error object. 0.3 agents also send it alone, over HTTP+JSON.
	RPCError = newType(readOnly("code"), readOnly("message").which(saysError), readOnly("data").which(saysError))
)

// result makes a type that of a response's body. Unless inJSON is nil, it reads JSON in the
// type's place.
func result(t, inJSON *Type) *Type {
	t.inJSON = inJSON
	t.inEnvelope = newType(readOnly("jsonrpc"), readOnly("id"), object("result", cmp.Or(inJSON, t), 0, 0), object("error", RPCError, 0, 0))
	return t
}
