package testkit

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Webhook is a client's endpoint for push notifications.
type Webhook struct {
	*httptest.Server

	mu sync.Mutex
	// script, unless it is nil, answers in the place of a success.
	script http.HandlerFunc
	tries  []Notification
}

// Notification is one request to a webhook.
type Notification struct {
	Path   string
	Header http.Header
	Body   string
	// Taken says that the webhook has answered with a success.
	Taken bool
}

// NewWebhook returns one that takes every notification.
func NewWebhook(t testing.TB) *Webhook {
	w := new(Webhook)
	w.Server = httptest.NewServer(w)
	t.Cleanup(func() {
		w.CloseClientConnections()
		w.Close()
	})
	return w
}

func (w *Webhook) ServeHTTP(response http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	w.mu.Lock()
	script := w.script
	w.tries = append(w.tries, Notification{r.URL.Path, r.Header, string(body), script == nil && err == nil})
	w.mu.Unlock()
	if script != nil {
		script(response, r)
	}
}

// Script has a handler answer, or with nil takes every notification again.
func (w *Webhook) Script(script http.HandlerFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.script = script
}

// Fail answers every notification with a status.
func (w *Webhook) Fail(status int) {
	w.Script(func(response http.ResponseWriter, _ *http.Request) { response.WriteHeader(status) })
}

// Hang answers no notification.
func (w *Webhook) Hang() {
	w.Script(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
}

// Tries returns all requests so far.
func (w *Webhook) Tries() []Notification {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.tries)
}

// Taken returns the notifications that it has taken at a path.
func (w *Webhook) Taken(path string) []Notification {
	return slices.DeleteFunc(w.Tries(), func(n Notification) bool { return !n.Taken || n.Path != path })
}

// Await waits until it has taken a number of notifications at a path, and returns all that it has.
func (w *Webhook) Await(t testing.TB, path string, count int) []Notification {
	t.Helper()
	Eventually(t, "notifications at "+path, func() bool { return len(w.Taken(path)) >= count })
	return w.Taken(path)
}

// Claims returns those of the notification's signature, which it does not verify.
func (n Notification) Claims() (claims Claims) {
	if parts := strings.Split(n.Header.Get("X-A2A-Signature"), "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims) // a test then misses the claims
	}
	return claims
}
