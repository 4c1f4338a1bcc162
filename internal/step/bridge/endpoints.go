package bridge

import (
	"errors"
	"slices"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// Endpoints returns the agent's own interfaces, followed by those that
// translation adds for each tenant that has a JSON-RPC interface, or else an HTTP+JSON one.
func Endpoints(native []protocol.Endpoint, grpcReachable bool) ([]protocol.Endpoint, error) {
	all := slices.Clone(native)
	found := false
	for _, own := range native {
		hasRPC := slices.ContainsFunc(native, func(e protocol.Endpoint) bool { return e.Binding == protocol.JSONRPC && e.Tenant == own.Tenant })
		if own.Binding == protocol.GRPC || own.Binding == protocol.REST && hasRPC {
			continue
		}
		found = true
		for _, e := range [...]protocol.Endpoint{
			{Binding: protocol.JSONRPC, Version: protocol.V1},
			{Binding: protocol.REST, Version: protocol.V1},
			{Binding: protocol.GRPC, Version: protocol.V1},
			{Binding: protocol.JSONRPC, Version: protocol.V03},
		} {
			e.Tenant, e.Via = own.Tenant, &own
			// Within one version less is lost.
			if same := slices.IndexFunc(native, like(own.Binding, e.Version, e.Tenant)); same >= 0 {
				e.Via = &native[same]
			}
			if e.Binding != protocol.GRPC {
				e.Path = e.Via.Path
			}
			if !slices.ContainsFunc(all, like(e.Binding, e.Version, e.Tenant)) && e.Validate() == nil && (e.Binding != protocol.GRPC || grpcReachable) {
				all = append(all, e)
			}
		}
	}
	if !found {
		return nil, errors.New("`bridge` needs an agent with a JSON-RPC or HTTP+JSON interface; if it has one, write `interface <binding> <version> <path>`")
	}
	return all, nil
}

func like(binding protocol.Binding, version protocol.Version, tenant string) func(protocol.Endpoint) bool {
	return func(e protocol.Endpoint) bool {
		return e.Binding == binding && e.Version == version && e.Tenant == tenant
	}
}
