// Package capability decides whether an Agent Card permits a call (§3.3.4 of the A2A
// specification). A gateway builds a [Gate] for each version of a card, and asks it about
// each call: are the capabilities that the call needs declared, does it ask for the
// required extensions, and does the agent accept its media types? A decision depends only
// on the card and the call.
package capability

import (
	"mime"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// Gate holds what one card permits.
type Gate struct {
	declared           map[protocol.Capability]bool
	requiredExtensions []string
	inputModes         []string
}

// New returns the gate for a card. The skills argument holds any skills that the card
// does not show; their input modes are accepted too.
func New(card *a2apb.AgentCard, skills []*a2apb.AgentSkill) *Gate {
	capabilities := card.GetCapabilities()
	g := &Gate{declared: map[protocol.Capability]bool{
		protocol.Streaming:         capabilities.GetStreaming(),
		protocol.PushNotifications: capabilities.GetPushNotifications(),
		protocol.ExtendedCard:      capabilities.GetExtendedAgentCard(),
	}}
	for _, extension := range capabilities.GetExtensions() {
		if extension.GetRequired() {
			g.requiredExtensions = append(g.requiredExtensions, extension.GetUri())
		}
	}
	modes := slices.Clone(card.GetDefaultInputModes())
	for _, skill := range slices.Concat(card.GetSkills(), skills) {
		modes = append(modes, skill.GetInputModes()...)
	}
	for _, mode := range modes {
		if mediaType, _, err := mime.ParseMediaType(mode); err == nil {
			g.inputModes = append(g.inputModes, mediaType)
		}
	}
	return g
}

// Check refuses a call that needs a capability the card does not declare, or
// that does not ask for a required extension.
func (g *Gate) Check(call *protocol.Call) *protocol.Error {
	if needed := call.Operation.Needs(); needed != "" && !g.declared[needed] {
		reason := protocol.UnsupportedOperation
		if needed == protocol.PushNotifications {
			reason = protocol.PushNotSupported
		}
		return protocol.Errorf(reason, "%s needs capabilities.%s, which this agent's card does not declare", call.Operation, needed)
	}
	if len(call.Webhooks) > 0 && !g.declared[protocol.PushNotifications] {
		return protocol.Errorf(protocol.PushNotSupported, "this agent's card does not declare capabilities.pushNotifications; send the message without a push notification config")
	}
	for _, uri := range g.requiredExtensions {
		if !slices.Contains(call.Extensions, uri) && !call.GRPCService {
			return protocol.Errorf(protocol.ExtensionSupportRequired, "this agent requires the extension %q; list it in the %s header", uri, call.Version.Traits().ExtensionsHeader)
		}
	}
	return nil
}

// CheckInputModes refuses a message with a part whose media type neither a
// default mode nor a skill accepts.
func (g *Gate) CheckInputModes(call *protocol.Call) *protocol.Error {
	for _, text := range call.MediaTypes {
		if slices.Contains(g.inputModes, text) { // the usual case needs no parsing
			continue
		}
		mediaType, _, err := mime.ParseMediaType(text)
		major, _, _ := strings.Cut(mediaType, "/")
		if err != nil || !slices.ContainsFunc(g.inputModes, func(mode string) bool { return mode == mediaType || mode == major+"/*" || mode == "*/*" }) {
			return protocol.Errorf(protocol.ContentTypeNotSupported, "this agent accepts no part of type %.80q; its card lists the input modes", text)
		}
	}
	return nil
}
