package notifications

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestWebhookGuard(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	var completed atomic.Bool
	listener := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "COMPLETED") {
			completed.Store(true)
		}
	}))
	t.Cleanup(listener.Close)
	secure := strings.Replace(listener.URL, "http:", "https:", 1)
	inline := func(url string) string {
		return SendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+url+`"}}`)
	}

	gateway := Front(t, a.Address, Partners+BothVersions)
	a.Untouched(t, func() {
		EachClient(t, gateway.URL, slices.Concat(Clients1, Clients03), func(_ *testing.T, c Client) { RefusesWebhook(c, secure) })
		gateway.RPC("SendMessage", inline(listener.URL)).Expect(t, 200, "-32602", `"field":"configuration.taskPushNotificationConfig.url"`, "HTTPS")
	})

	gateway.Reload(Site(a.Address, "card http://"+a.Address+Partners+"webhooks {\nallow "+listener.Listener.Addr().String()+"\n}"))
	a.Untouched(t, func() {
		gateway.RPC("SendMessage", inline("http://"+a.Address)).Expect(t, 200, "-32602", "operator allows")
	})
	gateway.RPC("SendMessage", inline(listener.URL)).Expect(t, 200, "COMPLETED")
	Eventually(t, "the notification", completed.Load)
}
