package caddymodule

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/step/guard/service"
)

// This file holds the built-in kinds of service for guards. Provisioning one makes no call.

func init() {
	caddy.RegisterModule(liteLLMService{})
	caddy.RegisterModule(presidioService{})
}

// httpService is what the kinds have in common.
type httpService struct {
	// The service's base URL, or that of its endpoint. Required.
	URL string `json:"url,omitempty"`
	// Headers that are sent with each call, such as a key.
	Headers map[string][]string `json:"headers,omitempty"`
	// A PEM file of the authorities to trust for the service, in place of the system's.
	CA string `json:"ca,omitempty"`

	guardservice.Service `json:"-"`
	endpoint             *service.Endpoint
}

// parse reads a kind's line, and its block with some options of its own.
func (h *httpService) parse(d *caddyfile.Dispenser, own options) error {
	d.Next()
	h.Headers = map[string][]string{}
	own["header"], own["ca"] = headers(h.Headers), word("<file>", &h.CA)
	own["timeout"], own["on_failure"] = option{}, option{} // The guard has taken these, and an error should name them.
	line := option{usage: "<URL>", block: func(args []string) (options, func() error) {
		h.URL = args[0]
		return own, done
	}}
	return line.parse(d, "service "+d.Val(), d.RemainingArgs())
}

func (h *httpService) connect(s *settings, path string) {
	roots, _ := s.authorities("ca", h.CA)
	var err error
	h.endpoint, err = service.NewEndpoint(s.text("its URL", h.URL), path, s.header("service", h.Headers), roots)
	s.check("its URL", err)
}

// Cleanup implements caddy.CleanerUpper. Streams that outlive the config can still make calls.
func (h *httpService) Cleanup() error {
	if h.endpoint != nil {
		h.endpoint.Close()
	}
	return nil
}

// liteLLMService speaks LiteLLM's generic guardrail API.
type liteLLMService struct{ httpService }

func (liteLLMService) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: guardservice.Namespace + ".litellm", New: func() caddy.Module { return new(liteLLMService) }}
}

func (l *liteLLMService) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return l.parse(d, options{})
}

func (l *liteLLMService) Provision(caddy.Context) error {
	s := newSettings()
	l.connect(s, service.LiteLLMPath)
	l.Service = &service.LiteLLM{Endpoint: l.endpoint}
	return s.err
}

// presidioService asks Presidio's analyzer.
type presidioService struct {
	httpService
	// The language of the texts. Default: en.
	Language string `json:"language,omitempty"`
	// The entities to look for, such as PERSON. Default: all that the analyzer knows.
	Entities []string `json:"entities,omitempty"`
	// The least score that counts, from 0 to 1. Default: 0.4, which a phone number has.
	ScoreThreshold *float64 `json:"score_threshold,omitempty"`
}

func (presidioService) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: guardservice.Namespace + ".presidio", New: func() caddy.Module { return new(presidioService) }}
}

var errNoScore = errors.New("expected a number from 0 to 1, such as 0.5")

func (p *presidioService) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return p.parse(d, options{
		"language": word("<code>", &p.Language),
		"entities": words("<types...>", &p.Entities),
		"score_threshold": pointer("<score>", &p.ScoreThreshold, func(text string) (float64, error) {
			if score, err := strconv.ParseFloat(text, 64); err == nil && score >= 0 && score <= 1 {
				return score, nil
			}
			return 0, errNoScore
		}),
	})
}

func (p *presidioService) Provision(caddy.Context) error {
	s, threshold := newSettings(), *cmp.Or(p.ScoreThreshold, new(0.4))
	if threshold < 0 || threshold > 1 {
		s.check("score_threshold", errNoScore)
	}
	// The analyzer skips a type that it does not know, so a small letter or a comma would turn that off.
	entities := strings.Fields(strings.ToUpper(strings.ReplaceAll(strings.Join(p.Entities, " "), ",", " ")))
	p.connect(s, service.PresidioPath)
	p.Service = &service.Presidio{Endpoint: p.endpoint, Language: cmp.Or(p.Language, "en"), Entities: entities, ScoreThreshold: threshold}
	return s.err
}
