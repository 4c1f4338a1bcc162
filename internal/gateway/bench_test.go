package gateway_test

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// discard is a client that keeps nothing of a response.
type discard struct{ header http.Header }

func (d discard) Header() http.Header       { return d.header }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

// BenchmarkServe measures the gateway's own work on a call with a JWT, without Caddy or the
// network. It is for profiling; tests/bench has the figures that matter to operators.
func BenchmarkServe(b *testing.B) {
	idp := testkit.NewIssuer(b)
	token := []string{"Bearer " + idp.Token(b, testkit.Claims{"scope": "use"})}
	checks := func(c *Config) {
		scheme, err := authn.NewToken(authn.TokenConfig{TokenOptions: authn.TokenOptions{DiscoveryURL: idp.DiscoveryURL(), Audiences: []string{testkit.Audience}}, Type: "bearer"})
		testkit.Must(b, err)
		c.Auth.Schemes, c.EnforceInputModes = map[string]authn.Scheme{"callers": scheme}, true
		c.Rates = []quota.Rate{{Count: 1 << 30, Window: time.Minute}}
	}
	prose := strings.Repeat(`The ferry to Årø leaves at nine, \"weather permitting\", and is back by noon.\n`, 11)
	answer := result(`{"task":{"id":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED","timestamp":"2030-01-31T10:00:00Z"},` +
		`"artifacts":[{"artifactId":"a","parts":[{"text":"` + prose + `"}]}]}}`)
	for _, work := range []struct {
		name, body, response string
		options              []func(*Config)
	}{
		{"SendMessage", rpc("SendMessage", send(prose)), answer, []func(*Config){checks}},
		{"SendMessage with guards", rpc("SendMessage", send(prose)), answer, []func(*Config){checks, redacting}},
		{"GetTask", rpc("GetTask", `{"id":"T"}`), result(task), []func(*Config){checks, isolated}},
	} {
		b.Run(work.name, func(b *testing.B) {
			owners, err := store.OpenFile(b.TempDir()+"/owners.db", zap.NewNop)
			testkit.Must(b, err)
			g := newRigOn(b, owners, work.options...)
			g.do(request("POST /rpc", strings.NewReader(rpc("SendMessage", send("first"))), "Authorization", token[0])).expect(200, `"id":"T"`)

			mediaType, version, response := []string{"application/json"}, []string{"1.0"}, []byte(work.response)
			agent := func(w http.ResponseWriter, r *http.Request) error {
				_, _ = io.Copy(io.Discard, r.Body)
				w.Header()["Content-Type"] = mediaType
				_, err := w.Write(response)
				return err
			}
			body, client := strings.NewReader(work.body), netip.MustParseAddr("192.0.2.1")
			r, w := request("POST /rpc", body), discard{http.Header{}}
			b.ReportAllocs()
			for b.Loop() {
				body.Reset(work.body)
				clear(w.header)
				r.Body, r.Header = io.NopCloser(body), http.Header{"Content-Type": mediaType, "A2a-Version": version, "Authorization": token}
				var record Record
				g.Serve(w, r, client, &record, agent)
				if record.Err != nil {
					b.Fatal(record.Err)
				}
			}
		})
	}
}
