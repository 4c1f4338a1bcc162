package ownership

import (
	"errors"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// incompleteKey marks a summary in its metadata, and says why it is one.
const incompleteKey = "caddy-a2a/incomplete"

// summary stands in for a task that a list cannot hold, so that one task does not keep
// a caller from all that follow it. It has what the index knows.
func (l *listing) summary(c candidate, failure *protocol.Error) (*protocol.ListedTask, *protocol.Error) {
	why := "the agent could not return this task"
	if causedBy(failure, buffer.ErrTooLarge) {
		why = "this task is too large for a list"
	}
	l.Ledger.log().Warn("a task is listed without its content", zap.String("task_id", c.id), zap.Error(errors.Join(failure, failure.Cause)))

	encode := summaryAsJSON
	if l.call.Binding == protocol.GRPC {
		encode = summaryAsProto
	}
	encoded, err := encode(l.call, c, why)
	if err != nil {
		return nil, protocol.Unreadable(err)
	}
	task := &protocol.ListedTask{ID: c.id}
	l.call.KeepTask(task, encoded, l.filter)
	return task, nil
}

// summaryAsProto uses only fields that have the same numbers in both versions.
func summaryAsProto(_ *protocol.Call, c candidate, why string) ([]byte, error) {
	return proto.Marshal(&a2apb.Task{
		Id: c.id, ContextId: c.contextID,
		Status:   &a2apb.TaskStatus{State: c.state, Timestamp: timestamppb.New(c.updated)},
		Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{incompleteKey: structpb.NewStringValue(why)}},
	})
}

func summaryAsJSON(call *protocol.Call, c candidate, why string) ([]byte, error) {
	type status struct {
		State     string    `json:"state"`
		Timestamp time.Time `json:"timestamp,omitzero"`
	}
	task := struct {
		Kind      string            `json:"kind,omitempty"`
		ID        string            `json:"id"`
		ContextID string            `json:"contextId"`
		Status    status            `json:"status"`
		Metadata  map[string]string `json:"metadata"`
	}{ID: c.id, ContextID: c.contextID, Status: status{c.state.String(), c.updated.UTC()}, Metadata: map[string]string{incompleteKey: why}}
	switch {
	case call.Version == protocol.V1:
	case call.Binding == protocol.JSONRPC:
		task.Kind, task.Status.State = "task", wire.StateNames03[c.state]
	case c.state == a2apb.TaskState_TASK_STATE_CANCELED:
		task.Status.State = wire.CanceledIn03Proto
	}
	return json.Marshal(task)
}
