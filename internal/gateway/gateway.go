// Package gateway is the request pipeline, on plain net/http. It joins the
// operator's configuration with each version of the agent's card, serves that
// card, and passes on just the requests that it allows.
package gateway

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/bridge"
	"github.com/caddya2a/caddy-a2a/internal/buffer"
	"github.com/caddya2a/caddy-a2a/internal/keyring"
	"github.com/caddya2a/caddy-a2a/internal/ownership"
	"github.com/caddya2a/caddy-a2a/internal/quota"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/webhook"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Config is one agent's settings, with all defaults filled in.
type Config struct {
	// Name tells the agent's stored state from that of other agents.
	Name string
	// PublicURL has no trailing slash.
	PublicURL *url.URL
	Card      *cardcache.Source
	Refresh   time.Duration
	// Interfaces replace the card's, unless there are none.
	Interfaces []protocol.Endpoint
	// Capabilities override the card's.
	Capabilities map[protocol.Capability]bool
	// At most one of these says where the extended card comes from.
	ExtendedFile      *cardcache.Source
	ExtendedFromAgent bool

	MaxAge   time.Duration
	Keys     *keyring.Ring
	SpecOnly bool
	JWKSPath string

	Auth               authn.Rules
	ForwardCredentials bool

	ExtensionMethods  []string
	MaxBody           int
	Budget            *buffer.Budget
	EnforceInputModes bool
	// Retention turns task isolation on.
	Retention  time.Duration
	Rates      []quota.Rate
	MaxStreams int
	Streams    *quota.Streams
	Webhooks   *webhook.Guard // nil for no guard
	Keepalive  time.Duration  // 0 for none

	Bridge bool
	// GRPCReachable says whether a gRPC client can get through to the gateway.
	GRPCReachable bool
	// ClientCertificates says whether the server asks clients for a certificate.
	ClientCertificates bool

	Logger *zap.Logger
	// OnFault is told of each failure in the background.
	OnFault func(Fault)
}

// Fault is a kind of failure in the background.
type Fault int

// The kinds of fault.
const (
	CardFault Fault = iota
	KeySetFault
	SigningKeyFault
)

// Next passes a request on to the agent. An error means that it wrote nothing.
type Next = func(http.ResponseWriter, *http.Request) error

// Gateway stands in front of one agent.
type Gateway struct {
	Config
	cards     cardcache.Cache[snapshot]
	bridge    *bridge.Bridge
	maxAnswer int

	ended   <-chan struct{} // closed when the configuration is unloaded
	started chan struct{}   // closed once the following are set
	owners  *ownership.Guard
	rates   *quota.Rates

	signing   sync.Mutex
	published atomic.Pointer[publication]

	faults sync.Map // the latest text of each Fault, so that it is logged once
}

// answerLimit returns the size of the largest answer, or event, that is read for a
// limit on requests. A task holds its history, so it may outgrow any request.
func answerLimit(maxBody int) int { return max(4*maxBody, 4<<20) }

// New checks the configuration against the card, if that can be had without the
// network. It starts nothing. ctx lasts as long as the configuration.
func New(ctx context.Context, config Config) (*Gateway, error) {
	g := &Gateway{Config: config, maxAnswer: answerLimit(config.MaxBody), ended: ctx.Done(), started: make(chan struct{})}
	if config.Bridge {
		g.bridge = bridge.New(config.MaxBody, g.maxAnswer, config.Keepalive)
	}
	g.cards.Sources = []*cardcache.Source{config.Card}
	if config.ExtendedFile != nil {
		g.cards.Sources = append(g.cards.Sources, config.ExtendedFile)
	}
	g.cards.Interval, g.cards.Build = config.Refresh, g.build
	g.cards.OnError = func(err error) { g.fault(CardFault, "card not refreshed", err) }

	if err := g.cards.Prepare(ctx); err != nil {
		return nil, err
	}
	// What follows is all that can be checked before the first card arrives.
	if _, err := protocol.NewRouter(nil, config.ExtensionMethods); err != nil {
		return nil, err
	}
	return g, config.Auth.Check()
}

// Start loads the signing keys and the card, and keeps both fresh until ctx
// ends. Owners may be nil without isolation. Requests wait until it returns.
func (g *Gateway) Start(ctx context.Context, owners store.Owners, counter store.Counter) error {
	if g.Retention > 0 {
		g.owners = &ownership.Guard{Store: owners, Agent: g.Name, Retention: g.Retention}
	}
	g.rates = quota.NewRates(g.Name, g.Rates, counter)
	if err := g.Keys.Sync(ctx, time.Now()); err != nil {
		return err
	}
	g.cards.Start(ctx)
	close(g.started)

	go every(ctx, time.Second, func(now time.Time) {
		if s := g.cards.Current(); s != nil {
			g.fault(KeySetFault, "keys not refreshed", s.auth.Maintain(now, false))
			g.publication(s, now) // so that an expired key is reported unasked
		}
	})
	if interval := g.Keys.SyncInterval(); interval > 0 {
		go every(ctx, interval, func(now time.Time) {
			if err := g.Keys.Sync(ctx, now); ctx.Err() == nil {
				g.fault(SigningKeyFault, "signing key not refreshed", err)
			}
		})
	}
	return nil
}

func every(ctx context.Context, interval time.Duration, do func(time.Time)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		do(time.Now())
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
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
	if last, ok := g.faults.Load(kind); ok && last.(loggedFault).text == err.Error() && time.Since(last.(loggedFault).at) < time.Minute {
		return
	}
	g.faults.Store(kind, loggedFault{err.Error(), time.Now()})
	g.Logger.Error(message, zap.Error(err))
}
