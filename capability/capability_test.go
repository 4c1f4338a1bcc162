package capability_test

import (
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/capability"
	p "github.com/caddya2a/caddy-a2a/protocol"
)

func reason(err *p.Error) p.Reason {
	if err == nil {
		return ""
	}
	return err.Reason
}

func TestWhatIsNotDeclaredIsRefused(t *testing.T) {
	none := capability.New(new(a2apb.AgentCard), nil)
	all := capability.New(&a2apb.AgentCard{Capabilities: &a2apb.AgentCapabilities{
		Streaming: new(true), PushNotifications: new(true), ExtendedAgentCard: new(true),
		Extensions: []*a2apb.AgentExtension{{Uri: "urn:needed", Required: true}, {Uri: "urn:optional"}},
	}}, nil)
	for call, want := range map[*p.Call]p.Reason{
		{Operation: p.SendMessage}:                            "",
		{Operation: p.ListTasks}:                              "",
		{Operation: p.SendStreamingMessage}:                   p.UnsupportedOperation,
		{Operation: p.SubscribeToTask}:                        p.UnsupportedOperation,
		{Operation: p.GetExtendedAgentCard}:                   p.UnsupportedOperation,
		{Operation: p.ListPushConfigs}:                        p.PushNotSupported,
		{Operation: p.SendMessage, Webhooks: []p.Webhook{{}}}: p.PushNotSupported,
	} {
		bare, unasked := reason(none.Check(call)), reason(all.Check(call))
		call.Extensions = []string{"urn:needed"}
		if asked := reason(all.Check(call)); bare != want || unasked != p.ExtensionSupportRequired || asked != "" {
			t.Errorf("%s: got %q, %q and %q", call.Operation, bare, unasked, asked)
		}
	}
}

func TestInputModes(t *testing.T) {
	card := &a2apb.AgentCard{DefaultInputModes: []string{"text/plain"}, Skills: []*a2apb.AgentSkill{{InputModes: []string{"image/*"}}}}
	gate := capability.New(card, []*a2apb.AgentSkill{{InputModes: []string{"application/pdf"}}})
	for mediaType, passes := range map[string]bool{
		"Text/Plain; charset=utf-8": true, "image/png": true, "application/pdf": true,
		"text/html": false, "*/*": false, "text/plain, text/html": false,
	} {
		if err := gate.CheckInputModes(&p.Call{MediaTypes: []string{"text/plain", mediaType}}); (err == nil) != passes {
			t.Errorf("%s: %v", mediaType, err)
		}
	}
}
