// Package gateway serves requests, on plain net/http. It serves the public
// documents itself. Any other request is decoded into a call, checked by the
// rules, performed by an upstream, and answered through one writer.
package gateway

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
	"github.com/caddya2a/caddy-a2a/internal/card/keyring"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
	"github.com/caddya2a/caddy-a2a/internal/step/audit"
	"github.com/caddya2a/caddy-a2a/internal/step/credential"
	"github.com/caddya2a/caddy-a2a/internal/step/extended"
	"github.com/caddya2a/caddy-a2a/internal/step/files"
	"github.com/caddya2a/caddy-a2a/internal/step/guard"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/step/list"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Config is one agent's settings, with all defaults filled in.
type Config struct {
	snapshot.Config

	// Name tells the agent's stored state from that of other agents.
	Name    string
	Refresh time.Duration
	// MaxStale is how long calls go on without an acceptable card, or 0 for ever.
	MaxStale time.Duration
	// OnCardRead is [cardcache.Cache.OnRead].
	OnCardRead func(context.Context, *cardcache.Source, []byte, error)
	// OnExtendedCard, unless it is nil, is given each extended card that the agent has for a caller.
	OnExtendedCard func(_ context.Context, caller string, document []byte)
	// ExtendedFromAgent has the agent asked for the extended card. It excludes
	// ExtendedFile.
	ExtendedFromAgent bool

	MaxAge   time.Duration
	Keys     *keyring.Ring
	SpecOnly bool

	ForwardCredentials bool
	// AgentAuth, unless it is nil, has the gateway's credential towards the agent. The card
	// is fetched with that from the URLs that CardIsAgents accepts.
	AgentAuth    *credential.Keeper
	CardIsAgents func(*url.URL) bool
	// IdentityTokens is nil if the agent gets none.
	IdentityTokens *identity.Signer
	// Hider is nil unless the agent is not to know its callers.
	Hider *identity.Hider

	MaxBody           int
	Budget            *buffer.Budget
	EnforceInputModes bool
	// BridgeDropsUnknown has the bridge leave out what A2A 1.0.1 does not define.
	BridgeDropsUnknown bool
	// Retention turns task isolation on.
	Retention time.Duration
	// WaitForIDs is how long a send waits for its ids after its client has left, and those
	// for a store that has failed. Unsaved counts the latter.
	WaitForIDs time.Duration
	Unsaved    *quota.Tally
	// MaxTasks bounds what a caller has in the store, and Fullest knows who is nearest to that.
	MaxTasks int
	Fullest  *ledger.Fullest
	// ListPatience says how long a list waits for the agent.
	ListPatience list.Patience
	// Deduplicate is how long a send is remembered, or 0.
	Deduplicate time.Duration
	// Replicated says that a selection policy behind the gateway follows each call's
	// route. It may be set until Start.
	Replicated bool

	// ReportOnly is nil if every rule is enforced.
	ReportOnly *rules.ReportOnly

	Rates []quota.Rate
	// Calls and Streams are counted on all gateways by the Counter of [Stores], if that can.
	Calls, Streams quota.OpenLimit
	Webhooks       *webhook.Guard // nil for no guard
	Keepalive      time.Duration  // 0 for none
	// Push is nil if the agent calls webhooks itself, and Files if its files get no links.
	Push  *push.Options
	Files *files.Options

	Guards      guard.Guards
	GuardTiming guard.Timing
	// OnFindings is told how often a guard has found a kind of value, and OnGuardFailure of each failure of its service.
	OnFindings     func(guardservice.Direction, guard.Finding, int)
	OnGuardFailure func(guard string)
	// Audit is nil if no record is kept. Its Log is set by Start.
	Audit *audit.Options

	// ClientCertificates says whether the server asks clients for a certificate.
	ClientCertificates bool

	// Watch holds the open streams of all gateways.
	Watch *Watch
	// Successors returns the gateways that stand before this agent now. It is called once
	// this one's configuration has been unloaded, while its streams go on.
	Successors func() []*Gateway

	// Recent is told of each request by whoever calls Serve.
	Recent *Recent
	// OnFault is told of each failure in the background.
	OnFault func(Fault)
	// OnFinished, unless it is nil, is told once of each task that is seen to have ended.
	OnFinished func(view.State)
}

// Fault is a kind of failure in the background.
type Fault int

// The kinds of fault.
const (
	CardFault Fault = iota
	KeySetFault
	SigningKeyFault
	AgentAuthFault
	RelayFault
)

// Gateway stands in front of one agent.
type Gateway struct {
	Config
	cards         cardcache.Cache[snapshot.Snapshot]
	extendedCards *extended.Signer

	ended   <-chan struct{} // closed when the configuration is unloaded
	started chan struct{}   // closed once the following are set
	owners  *ledger.Book
	counter store.Counter
	rules   rules.Config
	links   *files.Links // nil without Files

	requestGuards, responseGuards guard.Guards

	lists list.Shared
	relay lazyRelay

	signing   sync.Mutex
	published atomic.Pointer[publication]

	faults sync.Map // the latest error under each message, so that it is logged once
	// credentialHint paces the advice for an agent that wants a credential and gets none.
	credentialHint rate.Sometimes
	// hintedAtFiles says that the operator has been told of the option for the agent's files.
	hintedAtFiles atomic.Bool
}

// maxMessage returns the size of the largest response, or event, that is read. A
// task holds its history, so it may outgrow any request.
func (c *Config) maxMessage() int { return max(4*c.MaxBody, 4<<20) }

// New checks the configuration against the card, if that can be had without the
// network. It starts nothing. ctx lasts as long as the configuration.
func New(ctx context.Context, config Config) (*Gateway, error) {
	config.KeepsAgentSecurity = !config.enforces(rules.Auth)
	if config.MCP != nil {
		config.MCP.OwnLists = config.enforces(rules.Ownership)
	}
	g := &Gateway{Config: config, ended: ctx.Done(), started: make(chan struct{})}
	g.credentialHint.Interval = time.Minute
	g.requestGuards, g.responseGuards = config.Guards.On(guardservice.Request), config.Guards.On(guardservice.Response)
	g.extendedCards = extended.NewSigner(config.Keys, g.signer)
	g.cards.Sources = []*cardcache.Source{config.Card}
	if config.ExtendedFile != nil {
		g.cards.Sources = append(g.cards.Sources, config.ExtendedFile)
	}
	g.cards.Interval, g.cards.Build, g.cards.OnRead = config.Refresh, g.Build, config.OnCardRead
	g.cards.OnError = func(err error) { g.fault(CardFault, "card not refreshed", err) }
	if keeper := config.AgentAuth; keeper != nil {
		keeper.OnError = func(err error) { g.fault(AgentAuthFault, "no credential for the agent obtained", err) }
		g.cards.Authorize = func(next http.RoundTripper) http.RoundTripper { return keeper.ForCard(next, config.CardIsAgents) }
	}

	if err := g.cards.Prepare(ctx); err != nil {
		return nil, err
	}
	// What follows is all that can be checked before the first card arrives.
	if _, err := protocol.NewRouter(nil, config.ExtensionMethods); err != nil {
		return nil, err
	}
	return g, config.Auth.Check()
}

// Stores hold what outlives a request.
type Stores struct {
	// Owners may be nil unless the config needs it, and Cipher unless that has Deduplicate or Files.
	Owners  store.Owners
	Cipher  *sealed.Cipher
	Counter store.Counter
	// Shared has the counter for each name that limits share with other agents.
	Shared map[string]store.Counter
	// Record may be nil unless the config has Audit.
	Record *audit.Log
	// OpenForRelay returns the first two once the relay needs them.
	OpenForRelay func(context.Context) (store.Owners, *sealed.Cipher, error)
	// HasCipher reports whether the cipher's key has been made, perhaps by an earlier process.
	HasCipher func(context.Context) bool
}

// NeedsOwners reports whether tasks or sends are stored, or links have to end with a caller who is forgotten.
func (c *Config) NeedsOwners() bool { return c.Retention > 0 || c.Deduplicate > 0 || c.Files != nil }

// recountPause is the time between two counts of what the fullest callers have in the store.
const recountPause = 30 * time.Second

// Start loads the signing keys and the card, and keeps both fresh until ctx
// ends. Requests wait until it returns.
func (g *Gateway) Start(ctx context.Context, stores Stores) error {
	if g.NeedsOwners() {
		g.owners = g.newBook(stores.Owners, stores.Cipher)
		periodic.Start(ctx, recountPause, func(ctx context.Context) time.Duration {
			g.owners.Recount(ctx)
			return recountPause
		})
	}
	g.counter = stores.Counter
	counter := stores.Counter
	if len(stores.Shared) > 0 {
		counter = store.Split{Own: counter, Shared: stores.Shared}
	}
	g.rules = rules.Config{
		CardIsStale: g.cardIsStale, ExtendedFromAgent: g.ExtendedFromAgent, EnforceInputModes: g.EnforceInputModes, Webhooks: g.Webhooks,
		Rates: quota.NewRates(g.Name, g.Rates, counter), NeedsToken: g.AgentAuth != nil && g.AgentAuth.ActsAsCaller(),
		Calls: g.Calls, Streams: g.Streams, RefusesUnreadable: g.Guards.RefusingUnreadable(), RefusesDownloads: g.responseGuards.RefusingUnreadable(),
	}
	if g.Audit != nil {
		g.Audit.Log = stores.Record
	}
	slots, _ := stores.Counter.(store.Slots)
	g.rules.Calls.Slots, g.rules.Streams.Slots = slots, slots
	for _, tally := range slices.Concat(g.Calls.SharedTallies(), g.Streams.SharedTallies()) {
		tally.Slots, _ = stores.Shared[tally.Name].(store.Slots)
	}
	if err := g.Keys.Sync(ctx, time.Now()); err != nil {
		return err
	}
	if g.Files != nil {
		g.links = &files.Links{Options: *g.Files, Agent: g.Name, PublicURL: g.PublicURL, Cipher: stores.Cipher}
	}
	if g.Push != nil {
		g.prepareRelay(ctx, stores)
	}
	g.cards.Start(ctx)
	close(g.started)

	periodic.Start(ctx, 0, func(context.Context) time.Duration {
		now := time.Now()
		if g.AgentAuth != nil {
			g.AgentAuth.Maintain(now)
		}
		if s := g.cards.Current(); s != nil {
			g.fault(KeySetFault, "keys not refreshed", s.Auth.Maintain(now, false))
			g.publication(s, now) // so that an expired key is reported unasked
		}
		return time.Second
	})
	if interval := g.Keys.SyncInterval(); interval > 0 {
		periodic.Start(ctx, interval, func(ctx context.Context) time.Duration {
			if err := g.Keys.Sync(ctx, time.Now()); ctx.Err() == nil {
				g.fault(SigningKeyFault, "signing key not refreshed", err)
			}
			return interval
		})
	}
	return nil
}

// cardIsStale reports whether the card in force has outlived MaxStale.
func (g *Gateway) cardIsStale() bool {
	return g.MaxStale > 0 && time.Since(g.cards.Status().RefreshedAt) > g.MaxStale
}

func (g *Gateway) newBook(owners store.Owners, cipher *sealed.Cipher) *ledger.Book {
	return &ledger.Book{
		Store: owners, Cipher: cipher, Agent: g.Name, Retention: g.Retention, Replicated: g.Replicated, Started: time.Now(),
		Logger: g.Logger, MaxTasks: g.MaxTasks, Fullest: g.Fullest, OnFinished: g.OnFinished,
	}
}

// IsCredential reports whether a field of a request holds an API key for this agent, or is
// where one would be.
func (g *Gateway) IsCredential(field authn.Field) bool {
	s := g.cards.Current()
	return g.Auth.HasKeyIn(field) || s != nil && slices.ContainsFunc(s.DeclaredSchemes, field.IsKeyOf)
}

// faultEvents name the faults in the log.
var faultEvents = map[Fault]string{
	CardFault: "card_failed", KeySetFault: "keys_failed", SigningKeyFault: "signing_failed", AgentAuthFault: "agent_auth_failed", RelayFault: "relay_failed",
}

type loggedFault struct {
	text string
	at   time.Time
}

// fault counts every failure, but logs the same one only once a minute.
func (g *Gateway) fault(kind Fault, message string, err error) {
	if err == nil {
		return
	}
	g.OnFault(kind)
	g.logFault(faultEvents[kind], message, err)
}

func (g *Gateway) logFault(event, message string, err error) {
	if last, ok := g.faults.Load(message); ok && last.(loggedFault).text == err.Error() && time.Since(last.(loggedFault).at) < time.Minute {
		return
	}
	g.faults.Store(message, loggedFault{err.Error(), time.Now()})
	g.Logger.Error(message, zap.String("event", event), zap.Error(err))
}
