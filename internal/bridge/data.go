package bridge

import (
	"github.com/a2aproject/a2a-go/v2/a2a"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"
)

// A data part holds any JSON value, but the SDK's gRPC handler knows only
// objects: it reads a list as {}, and fails to write one. So every value passes
// through that handler in a box.
const boxKey = "value"

// boxProto packs the data parts of a request on its way into the handler.
func boxProto(request any) {
	if send, ok := request.(*a2apb.SendMessageRequest); ok {
		for _, part := range send.GetMessage().GetParts() {
			if data, ok := part.GetContent().(*a2apb.Part_Data); ok {
				data.Data = structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{boxKey: data.Data}})
			}
		}
	}
}

// unbox unpacks them on their way out of it.
func unbox(message *a2a.Message) {
	for _, part := range partsOf(message) {
		if data, ok := part.Content.(a2a.Data); ok {
			part.Content = a2a.Data{Value: data.Value.(map[string]any)[boxKey]}
		}
	}
}

// box packs the data parts of a result on its way into the handler.
func box(result any) {
	for _, part := range partsOf(result) {
		if data, ok := part.Content.(a2a.Data); ok {
			part.Content = a2a.Data{Value: map[string]any{boxKey: data.Value}}
		}
	}
}

// unboxProto unpacks them on their way out of it.
func unboxProto(response any) error {
	return protorange.Range(response.(proto.Message).ProtoReflect(), func(path protopath.Values) error {
		if message, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if part, ok := message.Interface().(*a2apb.Part); ok && part.GetData() != nil {
				part.Content = &a2apb.Part_Data{Data: part.GetData().GetStructValue().GetFields()[boxKey]}
			}
		}
		return nil
	})
}

// partsOf returns all parts in a result.
func partsOf(result any) (parts []*a2a.Part) {
	switch r := result.(type) {
	case *a2a.Message:
		if r != nil {
			return r.Parts
		}
	case *a2a.TaskStatusUpdateEvent:
		return partsOf(r.Status.Message)
	case *a2a.TaskArtifactUpdateEvent:
		return r.Artifact.Parts
	case *a2a.Task:
		parts = append(parts, partsOf(r.Status.Message)...)
		for _, message := range r.History {
			parts = append(parts, partsOf(message)...)
		}
		for _, artifact := range r.Artifacts {
			parts = append(parts, artifact.Parts...)
		}
	case *a2a.ListTasksResponse:
		for _, task := range r.Tasks {
			parts = append(parts, partsOf(task)...)
		}
	}
	return parts
}
