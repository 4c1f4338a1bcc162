package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
)

// Status is what the admin API says of an agent.
type Status struct {
	Name      string `json:"name"`
	PublicURL string `json:"public_url"`
	// Ready is whether calls get through as far as is known: a card is in force and not stale, and neither the agent nor the store is down.
	Ready bool `json:"ready"`
	// Problems says all that is unhealthy, whether or not calls get through.
	Problems []string   `json:"problems"`
	Card     CardStatus `json:"card"`
	// Agent and Store are absent unless they have been probed.
	Agent  Finding      `json:"agent,omitzero"`
	Store  Finding      `json:"store,omitzero"`
	Recent RecentCounts `json:"recent"`
	// JointSchemes has the schemes of each requirement with several, by all of which its callers are known.
	JointSchemes [][]string `json:"joint_schemes,omitempty"`
	// Schemes names the scheme blocks. IsolatesTasks says that the store has each caller's tasks,
	// and HasRecords that it has anything of callers but counts.
	Schemes       []string `json:"schemes"`
	IsolatesTasks bool     `json:"isolates_tasks"`
	HasRecords    bool     `json:"has_records"`
	// The ids of the keys that sign the card, and of those in the JWKS.
	SigningKeys   []string                `json:"signing_keys"`
	PublishedKeys []string                `json:"published_keys"`
	Providers     map[string]authn.Health `json:"providers"`
	OpenCalls     int                     `json:"open_calls"`
	OpenStreams   int                     `json:"open_streams"`
	// MostTasks is how near to MaxTasks the fullest caller is, among those who have sent through this
	// gateway. Both are 0 if nothing but counts is stored.
	MostTasks int `json:"most_tasks,omitzero"`
	MaxTasks  int `json:"max_tasks,omitzero"`
	// Notifications is nil unless the relay runs.
	Notifications *NotificationStatus `json:"notifications,omitempty"`
	// AuditError says why the audit record cannot be written.
	AuditError string `json:"audit_error,omitempty"`
	// ReportOnly names the rules that are not enforced.
	ReportOnly []string `json:"report_only,omitempty"`
	// NextKeyExpiry says for each scheme when the next of its API keys ends.
	NextKeyExpiry map[string]time.Time `json:"next_key_expiry,omitempty"`
}

// NotificationStatus says what waits for delivery, at all gateways that share the store.
type NotificationStatus struct {
	Waiting int `json:"waiting"`
	// OldestSeconds is how long the oldest has waited.
	OldestSeconds float64 `json:"oldest_seconds"`
}

// CardStatus describes the card in force.
type CardStatus struct {
	Source string `json:"source"`
	// InForce is false before the first good card. Stale says that the card has outlived max_stale.
	InForce     bool      `json:"in_force"`
	Stale       bool      `json:"stale,omitempty"`
	Version     string    `json:"version,omitempty"`
	ETag        string    `json:"etag,omitempty"`
	RefreshedAt time.Time `json:"refreshed_at,omitzero"`
	// AgeSeconds is the time since the source was last read and found good.
	AgeSeconds float64 `json:"age_seconds"`
	// LastError is that of the latest refresh.
	LastError string `json:"last_error,omitempty"`
}

// Status returns the agent's state now. Unless probe is nil, it first asks the agent and the store whether they answer.
func (g *Gateway) Status(ctx context.Context, probe Prober) Status {
	var agent, stored Finding
	if probe != nil {
		var probes sync.WaitGroup
		probes.Go(func() { stored = g.probeStore(ctx) })
		agent = g.probeAgent(ctx, probe)
		probes.Wait()
	}
	status := g.knownStatus()
	status.Agent, status.Store = agent, stored
	status.Ready = status.Card.InForce && !status.Card.Stale && agent.State != Down && stored.State != Down
	status.Problems = status.problems()
	return status
}

func (s *Status) problems() []string {
	problems := []string{}
	add := func(isProblem bool, parts ...string) {
		if isProblem {
			problems = append(problems, strings.Join(parts, ": "))
		}
	}
	add(!s.Card.InForce, "no card is in force", cmp.Or(s.Card.LastError, "it has not been read yet"))
	add(s.Card.Stale, "calls are stopped, as the card is older than max_stale")
	add(s.Card.InForce && s.Card.LastError != "", "the card is not refreshed", s.Card.LastError)
	add(s.Card.InForce && s.Card.ETag == "", "the card is not served, as no key can sign it")
	add(s.Agent.State == Down, "the agent is down", s.Agent.Why)
	add(s.Store.State == Down, "the store is down", s.Store.Why)
	for _, scheme := range slices.Sorted(maps.Keys(s.Providers)) {
		add(!s.Providers[scheme].OK, "the scheme "+scheme, cmp.Or(s.Providers[scheme].Error, "its keys have not been read yet"))
	}
	add(s.AuditError != "", "the audit record cannot be written", s.AuditError)
	return problems
}

// knownStatus returns what is known without asking anyone.
func (g *Gateway) knownStatus() Status {
	now, refresh := time.Now(), g.cards.Status()
	status := Status{
		Name: g.Name, PublicURL: g.PublicURL.String(), OpenCalls: g.Calls.Local.Total(), OpenStreams: g.Streams.Local.Total(),
		Card: CardStatus{Source: g.Card.String(), RefreshedAt: refresh.RefreshedAt},

		ReportOnly: g.ReportOnly.Covered(), NextKeyExpiry: g.Auth.NextKeyExpiries(now), Recent: g.Recent.counts(),
		Schemes: slices.AppendSeq([]string{}, maps.Keys(g.Auth.Schemes)), IsolatesTasks: g.Retention > 0, HasRecords: g.HasRecords(),
	}
	slices.Sort(status.Schemes)
	if g.NeedsOwners() {
		status.MostTasks, status.MaxTasks = g.Fullest.Most(), g.MaxTasks
	}
	if relay := g.Relay(); relay != nil {
		backlog := relay.Backlog()
		status.Notifications = &NotificationStatus{Waiting: backlog.Notifications, OldestSeconds: now.Sub(cmp.Or(backlog.Oldest, now)).Seconds()}
	}
	if g.Audit != nil && isClosed(g.started) {
		if err := g.Audit.Log.Err(); err != nil {
			status.AuditError = err.Error()
		}
	}
	if refresh.Err != nil {
		status.Card.LastError = refresh.Err.Error()
	}
	s := g.inForce()
	if s == nil {
		return status
	}
	p := g.publication(s, now)
	status.Card.InForce, status.Card.Stale = true, g.cardIsStale()
	status.Providers, status.PublishedKeys, status.JointSchemes = s.Auth.Health(), p.keys.Published, s.Auth.JointSchemes()
	status.Card.Version, status.Card.AgeSeconds = s.Card.GetVersion(), now.Sub(refresh.RefreshedAt).Seconds()
	if p.card != nil {
		status.Card.ETag = p.card.ETag()
	}
	for _, key := range p.keys.Signing {
		status.SigningKeys = append(status.SigningKeys, key.KeyID)
	}
	return status
}

// inForce returns nil until the gateway has started and has a card.
func (g *Gateway) inForce() *snapshot.Snapshot {
	if !isClosed(g.started) {
		return nil
	}
	return g.cards.Current()
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// RefreshNow reads the card, the signing keys, key files and providers' keys.
// With accept, the card is taken even if it asks less than the one in force.
func (g *Gateway) RefreshNow(ctx context.Context, accept bool) error {
	err := errors.Join(g.cards.Refresh(ctx, accept), g.Keys.Sync(ctx, time.Now()))
	if s := g.cards.Current(); s != nil {
		// Each change to a key file is reported once, so the background check would not find this fault again.
		keysErr := s.Auth.Maintain(time.Now(), true)
		g.fault(KeySetFault, "keys not refreshed", keysErr)
		err = errors.Join(err, keysErr)
	}
	return err
}
