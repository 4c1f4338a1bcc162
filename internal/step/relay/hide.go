package relay

import (
	"cmp"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file takes the client's webhook out of a request.

// placeholder stands for a token or credentials. The agent returns it, and so shows where they belong.
const placeholder = "kept-by-the-gateway"

// readWebhook returns the config in a request's parameters, which is absent if they have none. What is
// wrong with it becomes a fault of the message.
func (s *Step) readWebhook(request *upstream.Request) (config view.Value, _ push.Webhook) {
	call, params := request.Call, request.Message.Body()
	for _, candidate := range call.PushConfigs(params) {
		if !candidate.Exact("url").Blank() {
			config = candidate
		} else if !candidate.Exact("token").Blank() || !candidate.Exact("authentication").Empty() {
			candidate.Get("url").Fail("is required beside a token or authentication")
		}
	}
	switch webhooks := s.Client.Webhooks; {
	case len(webhooks) > 1:
		params.Fail("may hold only one push notification config")
	case webhooks[0].URL != "" && (!config.Given() || request.Body.Len() == 0):
		params.Get("url").Fail("must be in the body, and not in the query")
	}
	if !config.Given() {
		return config, push.Webhook{}
	}

	auth := config.Exact("authentication")
	webhook := push.Webhook{
		ConfigID: config.Exact("id").ShortText(view.MaxID), URL: config.Exact("url").ShortText(view.MaxURL), Version: s.Client.Version,
		Token: headerValue(config.Exact("token")), Credentials: headerValue(auth.Exact("credentials")),
	}
	if call.Operation == protocol.CreatePushConfig {
		webhook.ConfigID = cmp.Or(webhook.ConfigID, params.Exact("configId").ShortText(view.MaxID))
	}
	if u, err := url.Parse(webhook.URL); err != nil || !fetch.IsURL(webhook.URL) || u.Hostname() == "" {
		config.Get("url").Fail("must be an absolute HTTP or HTTPS URL")
	}
	webhook.Scheme = chooseScheme(auth, webhook.Credentials != "")
	return config, webhook
}

func headerValue(v view.Value) string {
	text := v.ShortText(view.MaxURL)
	if !httpguts.ValidHeaderFieldValue(text) {
		v.Fail("must be fit for an HTTP header, without line breaks or other control characters")
	}
	return text
}

// chooseScheme returns the one that a config names. Of those that 0.3 lists, credentials are for the first,
// and without any the gateway can only serve Bearer.
func chooseScheme(auth view.Value, hasCredentials bool) string {
	chosen := auth.Exact("scheme")
	for listed := range auth.Exact("schemes").Elements() {
		if chosen.Blank() || !hasCredentials && strings.EqualFold(listed.Scalar(), "Bearer") {
			chosen = listed
		}
	}
	scheme := chosen.ShortText(view.MaxID)
	if hasCredentials && scheme != "" && !httpguts.ValidHeaderFieldName(scheme) { // Both are tokens (RFC 9110 §11.1).
		chosen.Fail("must be an HTTP authentication scheme, such as Bearer")
	}
	return scheme
}

// setWebhook gives a config other values. It adds no member that the config lacks.
func setWebhook(config view.Value, address, token, credentials string) {
	config.Get("url").SetText(address)
	if own := config.Get("token"); !own.Blank() {
		own.SetText(token)
	}
	if own := config.Get("authentication").Get("credentials"); !own.Blank() {
		own.SetText(credentials)
	}
}
