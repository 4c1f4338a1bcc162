package protocol

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file defines the shape of each request. The numbers are the field numbers in the
// version's proto file, and 0 marks a field that is read only from JSON. In JSON each
// shape also accepts the other version's names, since servers that speak both versions
// accept some names of either.

var requestShapes = map[Version]map[Operation]shape{V1: requests(V1), V03: requests(V03)}

func requestShape(op Operation, v Version) shape { return requestShapes[v][op] }

// taskExtensionRequest is the shape for extension methods named tasks/…, whose "id" is by
// convention a task's id.
var taskExtensionRequest = append(slices.Clone(requestShape(Extension, V1)), text("id", 0, takeTask))

func requests(v Version) map[Operation]shape {
	// byVersion picks a field's number: the first for 1.0, and the second for 0.3.
	byVersion := func(v1, v03 protowire.Number) protowire.Number {
		if v == V03 {
			return v03
		}
		return v1
	}
	tenant := func(number protowire.Number) field { return text("tenant", byVersion(number, 0), takeTenant) }
	// taskFields holds the numbers of the fields that name a task: id or taskId in
	// 1.0, and in 0.3 the resource "tasks/{id}" as name or parent.
	type taskFields struct{ id, taskID, name, parent protowire.Number }
	onTask := func(at taskFields) shape {
		s := shape{text("taskId", byVersion(at.taskID, 0), takeTask), text("name", byVersion(0, at.name), takeResource), text("parent", byVersion(0, at.parent), takeResource)}
		// In 1.0's push operations "id" is the config's.
		if at.id != 0 || v == V03 {
			s = append(s, text("id", byVersion(at.id, 0), takeTask))
		}
		return s
	}
	webhook := func(number protowire.Number) field {
		f := text("url", number, takeWebhook)
		f.long = true
		return f
	}

	file := shape{text("mimeType", 3, takeMediaType)}
	part := shape{
		named("text", 1).around(impliesMediaType("text/plain"), nil),
		named("raw", byVersion(2, 0)).around(impliesMediaType(unknownMedia), nil),
		named("url", byVersion(3, 0)).around(impliesMediaType(unknownMedia), nil),
		nested("file", byVersion(0, 2), file).around(impliesMediaType(unknownMedia), nil),
		freeForm("data", byVersion(4, 3), protoValue).around(impliesMediaType(mediaJSON), nil),
		freeForm("metadata", byVersion(5, 4), protoStruct),
		text("mediaType", byVersion(7, 0), takeMediaType),
	}
	if v == V03 {
		part[4].fields = &shape{freeForm("data", 1, protoStruct)}
	}
	message := shape{
		text("contextId", 2, takeContext),
		text("taskId", 3, takeTask),
		nested("parts", 5, part).list().around(nil, leavePart),
		nested("content", 0, part).list().around(nil, leavePart),
		freeForm("metadata", 6, protoStruct),
		text("referenceTaskIds", 8, takeOtherTask).list(),
	}
	inlineConfig := shape{text("tenant", byVersion(1, 0), takeRepeatedTenant), text("taskId", byVersion(3, 0), takeOtherTask), webhook(byVersion(4, 2))}
	inline := func(name string, number protowire.Number) field {
		return nested(name, number, inlineConfig).around(enterWebhook, leaveWebhook)
	}
	send := shape{
		tenant(1),
		nested("message", byVersion(2, 1), message).around(markMessageSeen, nil),
		nested("request", 0, message).around(markMessageSeen, nil),
		nested("configuration", byVersion(3, 2), shape{
			inline("taskPushNotificationConfig", byVersion(2, 0)),
			inline("pushNotificationConfig", 0),
			inline("pushNotification", byVersion(0, 2)),
		}),
		freeForm("metadata", byVersion(4, 3), protoStruct),
	}

	config03 := nested("pushNotificationConfig", byVersion(0, 2), shape{webhook(2)})
	create := append(onTask(taskFields{taskID: 3, parent: 1}), tenant(1), webhook(byVersion(4, 0)),
		nested("pushNotificationConfig", 0, *config03.fields),
		nested("config", byVersion(0, 3), shape{text("name", 1, takeResource), text("taskId", 0, takeTask), webhook(0), config03}))

	pageSize, pageToken := text("pageSize", byVersion(4, 3), takePageSize), text("pageToken", byVersion(5, 4), takePageToken)
	pageSize.numeric, pageToken.long = true, true

	return map[Operation]shape{
		SendMessage:          send,
		SendStreamingMessage: send,
		GetTask:              append(onTask(taskFields{id: 2, name: 1}), tenant(1)),
		CancelTask:           append(onTask(taskFields{id: 2, name: 1}), tenant(1), freeForm("metadata", byVersion(3, 2), protoStruct)),
		SubscribeToTask:      append(onTask(taskFields{id: 2, name: 1}), tenant(1)),
		ListTasks:            {tenant(1), text("contextId", byVersion(2, 1), takeContext), pageSize, pageToken},
		CreatePushConfig:     create,
		GetPushConfig:        append(onTask(taskFields{taskID: 2, name: 1}), tenant(1)),
		DeletePushConfig:     append(onTask(taskFields{taskID: 2, name: 1}), tenant(1)),
		ListPushConfigs:      append(onTask(taskFields{taskID: 1, parent: 1}), tenant(4)),
		GetExtendedAgentCard: {tenant(1)},
		Extension:            {tenant(0), text("taskId", 0, takeTask), text("contextId", 0, takeContext)},
	}
}

// unknownMedia stands for a file that does not give its type.
const unknownMedia = "application/octet-stream"

func takeTask(s *scan, id string)       { s.agree(&s.call.TaskID, id) }
func takeContext(s *scan, id string)    { s.agree(&s.call.ContextID, id) }
func takeTenant(s *scan, name string)   { s.agree(&s.call.tenant, name) }
func takePageToken(s *scan, tok string) { s.agree(&s.call.PageToken, tok) }
func markMessageSeen(s *scan)           { s.sawMessage = true }

// takeRepeatedTenant records a tenant that is given in a place which servers do not route by.
// finish checks that it equals the request's tenant.
func takeRepeatedTenant(s *scan, name string) { s.agree(&s.repeatedTenant, name) }

// takeResource takes the task's id from a 0.3 resource name.
func takeResource(s *scan, name string) {
	path, ok := strings.CutPrefix(name, "tasks/")
	id, rest, _ := strings.Cut(path, "/")
	// Servers find the id with unanchored patterns, so "tasks/" may occur only once.
	if !ok || id == "" || strings.Contains("/"+path, "/tasks/") || rest != "" && !strings.HasPrefix(rest, "pushNotificationConfigs") {
		s.invalid("must have the form tasks/{id} or tasks/{id}/pushNotificationConfigs/{id}")
		return
	}
	takeTask(s, id)
}

func takeOtherTask(s *scan, id string) {
	if len(s.call.OtherTaskIDs) == maxReferences {
		s.invalid("refers to more than %d tasks", maxReferences)
		return
	}
	s.call.OtherTaskIDs = append(s.call.OtherTaskIDs, id)
}

func takePageSize(s *scan, digits string) {
	size, err := strconv.Atoi(digits)
	if err != nil {
		s.invalid("must be a whole number")
	}
	// Over gRPC, a2a-go sends 0 for a size that its user has not set.
	s.call.PageSize, s.call.hasPageSize = size, size != 0 || s.call.Binding != GRPC
}

func takeWebhook(s *scan, url string) {
	s.call.Webhooks = append(s.call.Webhooks, Webhook{URL: url, Field: s.field()})
}

func enterWebhook(s *scan) { s.webhooksBefore = len(s.call.Webhooks) }

// leaveWebhook records a push notification config that has no URL, so that the rules
// about webhooks apply to it too.
func leaveWebhook(s *scan) {
	if len(s.call.Webhooks) == s.webhooksBefore {
		s.call.Webhooks = append(s.call.Webhooks, Webhook{Field: s.field() + ".url"})
	}
}

// impliesMediaType returns a hook that records a part's default media type. That type
// counts unless the part names its own.
func impliesMediaType(implied string) func(*scan) {
	return func(s *scan) {
		if !slices.Contains(s.part.implied, implied) {
			s.part.implied = append(s.part.implied, implied)
		}
	}
}

func takeMediaType(s *scan, mediaType string) {
	s.part.typed = true
	s.addMediaType(mediaType)
}

func leavePart(s *scan) {
	if !s.part.typed {
		for _, implied := range s.part.implied {
			s.addMediaType(implied)
		}
	}
	s.part.implied, s.part.typed = s.part.implied[:0], false
}

func (s *scan) addMediaType(mediaType string) {
	switch {
	case slices.Contains(s.call.MediaTypes, mediaType):
	case len(s.call.MediaTypes) == maxListed:
		s.invalid("makes more than %d media types in one message", maxListed)
	default:
		s.call.MediaTypes = append(s.call.MediaTypes, mediaType)
	}
}

// finish makes the checks that need the whole request, such as those for required fields.
func (s *scan) finish() {
	c := s.call
	missing := func(name string) {
		s.path = append(s.path, name)
		s.invalid("is required")
	}
	switch {
	case c.Operation.Sends() && !s.sawMessage:
		missing("message")
	case c.Operation.has(namesTask) && c.TaskID == "":
		if c.Operation.Needs() == PushNotifications && (c.Version == V1 || c.Operation == CreatePushConfig) {
			missing("taskId")
		} else {
			missing("id")
		}
	case s.repeatedTenant != "" && s.repeatedTenant != c.tenant:
		s.path = append(s.path, "tenant")
		s.invalid("differs between the places that give it")
	case c.Operation.has(setsWebhook) && len(c.Webhooks) == 0:
		c.Webhooks = []Webhook{{Field: "url"}}
	}
}
