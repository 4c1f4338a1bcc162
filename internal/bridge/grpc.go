package bridge

import (
	"context"

	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
)

// newGRPCServer returns the SDK's gRPC handler. It runs each call in a goroutine
// of its own, where a panic in a conversion would end the process.
func newGRPCServer(maxRequest int) *grpc.Server {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxRequest),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (response any, err error) {
			defer exchangeOf(ctx).rescue(&err)
			boxProto(request)
			if response, err = handle(ctx, request); err != nil {
				return nil, err
			}
			return response, unboxProto(response)
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
			defer exchangeOf(stream.Context()).rescue(&err)
			return handle(service, boxingStream{stream})
		}))
	a2agrpc.NewHandler(agent{}).RegisterWith(server)
	return server
}

type boxingStream struct{ grpc.ServerStream }

func (s boxingStream) RecvMsg(request any) error {
	err := s.ServerStream.RecvMsg(request)
	boxProto(request)
	return err
}

func (s boxingStream) SendMsg(response any) error {
	if err := unboxProto(response); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(response)
}
