package agentcard

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxInterfaces = 1000

// declaredInterface is an interface as the card spells it, before any check. Its path says where
// in the card it was found.
type declaredInterface struct {
	path, url, binding, version, tenant string
}

// interfaces removes every field that describes endpoints from doc, and returns
// the usable ones and the version that the card suggests.
func (r *reader) interfaces(doc object) (usable []*a2apb.AgentInterface, likely protocol.Version) {
	version := r.text("protocolVersion", r.takeField("", doc, "protocolVersion"))
	if versions := asList(r.takeField("", doc, "protocolVersions")); len(versions) == 1 && version == "" {
		version = r.text("protocolVersions[0]", versions[0])
	}
	main := declaredInterface{
		path:    "url",
		url:     r.text("url", r.takeField("", doc, "url")),
		binding: cmp.Or(r.text("preferredTransport", r.takeField("", doc, "preferredTransport")), string(protocol.JSONRPC)),
		version: cmp.Or(version, string(protocol.V03)),
	}
	additional := r.takeField("", doc, "additionalInterfaces")

	// A card for both versions lists everything in supportedInterfaces.
	all := r.declaredIn("supportedInterfaces", r.takeField("", doc, "supportedInterfaces"), cmp.Or(version, string(protocol.V1)))
	if len(all) == 0 {
		if main.url != "" {
			all = append(all, main)
			r.note(Repair, "url", "converted to supportedInterfaces")
		}
		all = append(all, r.declaredIn("additionalInterfaces", additional, main.version)...)
		if v, _ := protocol.ParseVersion(version); v == protocol.V1 && len(all) > 0 {
			r.note(Warning, "protocolVersion", "says 1.0 in a card of the 0.3 shape; if the agent speaks 0.3, say so with a line such as `interface JSONRPC 0.3 /`")
		}
	}
	if len(all) > maxInterfaces {
		r.note(Error, "supportedInterfaces", "has more than %d entries", maxInterfaces)
		return nil, ""
	}

	for _, d := range all {
		i := r.convertInterface(d)
		if i != nil && !slices.ContainsFunc(usable, func(u *a2apb.AgentInterface) bool {
			return u.GetUrl() == i.GetUrl() && u.GetProtocolBinding() == i.GetProtocolBinding() && u.GetProtocolVersion() == i.GetProtocolVersion() && u.GetTenant() == i.GetTenant()
		}) {
			usable = append(usable, i)
		}
	}
	likely = cmp.Or(usableVersion(version), protocol.V03)
	if len(usable) == 0 {
		r.note(Warning, "supportedInterfaces", "the card has no usable endpoint; name the agent's in the Caddyfile, such as `interface JSONRPC %s /`", likely)
	}
	return usable, likely
}

func (r *reader) declaredIn(path string, list any, version string) (all []declaredInterface) {
	for i, item := range asList(list) {
		at := indexPath(path, i)
		obj, ok := item.(object)
		if !ok {
			r.note(Warning, at, "is no object, and is dropped")
			continue
		}
		get := func(name string) string { return r.text(joinPath(at, name), r.takeField(at, obj, name)) }
		d := declaredInterface{
			path:    at,
			url:     get("url"),
			binding: cmp.Or(get("protocolBinding"), get("transport")),
			version: get("protocolVersion"),
			tenant:  get("tenant"),
		}
		if d.version == "" {
			d.version = version
			if path == "supportedInterfaces" {
				r.note(Repair, at+".protocolVersion", "is missing, and is read as %q", version)
			}
		}
		all = append(all, d)
	}
	return all
}

// usableVersion parses a version leniently, and returns "" for one that the gateway does
// not speak. It reads 0.2 as 0.3, since 0.3 kept the methods of 0.2 and only added to
// them.
func usableVersion(text string) protocol.Version {
	text = strings.TrimPrefix(strings.TrimSpace(text), "v")
	if text == "0.2" || strings.HasPrefix(text, "0.2.") {
		return protocol.V03
	}
	if text == "1" {
		return protocol.V1
	}
	version, _ := protocol.ParseVersion(text)
	return version
}

// convertInterface returns the 1.0 form of an interface. It warns and returns nil if the
// binding, version or URL is not usable.
func (r *reader) convertInterface(d declaredInterface) *a2apb.AgentInterface {
	binding, _ := protocol.ParseBinding(d.binding)
	version := usableVersion(d.version)
	d.url = strings.TrimSpace(d.url)
	u := parseInterfaceURL(d.url, binding)
	switch {
	case binding == "":
		r.note(Warning, d.path, "binding %q is not JSONRPC, HTTP+JSON or GRPC, so the interface is dropped; if it is one of them, write `interface <binding> <version> <path>`", d.binding)
	case version == "":
		r.note(Warning, d.path, "version %q is not 0.2, 0.3 or 1.0, so the interface is dropped; if it speaks one of them, write `interface %s <version> <path>`", d.version, binding)
	case u == nil:
		r.note(Warning, d.path, "has no absolute HTTP URL, so the interface is dropped; write `interface %s %s <path>`", binding, version)
	default:
		if string(binding) != d.binding {
			r.note(Repair, d.path, "binding %q is read as %s", d.binding, binding)
		}
		if string(version) != d.version {
			r.note(Repair, d.path, "version %q is read as %s", d.version, version)
		}
		return &a2apb.AgentInterface{Url: d.url, ProtocolBinding: string(binding), ProtocolVersion: string(version), Tenant: d.tenant}
	}
	return nil
}

// parseInterfaceURL returns nil for anything but an absolute HTTP URL. For gRPC it also
// accepts the bare host:port that clients dial.
func parseInterfaceURL(text string, binding protocol.Binding) *url.URL {
	if binding == protocol.GRPC && !fetch.IsURL(text) {
		text = "https://" + strings.TrimPrefix(strings.TrimPrefix(text, "dns:///"), "grpc://")
	}
	u, err := url.Parse(text)
	if err != nil || !fetch.IsURL(text) || u.Hostname() == "" {
		return nil
	}
	return u
}
