package caddymodule

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// wordList is a kind of service as somebody else would write it. It blocks the words in its block.
type wordList struct{ Words map[string]bool }

func init() { caddy.RegisterModule(wordList{}) }

func (wordList) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: guardservice.Namespace + ".words", New: func() caddy.Module { return new(wordList) }}
}

func (w *wordList) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	w.Words = map[string]bool{}
	for d.NextBlock(0) {
		w.Words[d.Val()] = true
	}
	return nil
}

func (w *wordList) Inspect(_ context.Context, _ guardservice.Call, texts []string) (guardservice.Verdict, error) {
	return guardservice.Verdict{Blocked: w.Words[texts[0]]}, nil
}

func TestAnotherKindOfServiceGetsTheCommonOptionsForFree(t *testing.T) {
	encoded, err := adapt("a2a {\nguard own {\nservice words {\nfoo\ntimeout 1s\nbar\non_failure pass\n}\n}\n}")
	testkit.Must(t, err)
	var config Config
	testkit.Must(t, json.Unmarshal([]byte(encoded), &config))
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	defer cancel()
	s := newSettings()
	built := config.Guards[0].guard(s, ctx)
	testkit.Must(t, s.err)
	verdict, err := built.Service.Inspect(ctx, guardservice.Call{}, []string{"bar"})
	if err != nil || !verdict.Blocked || len(built.Service.(*wordList).Words) != 2 || built.Timeout != time.Second || !built.PassesOnFailure {
		t.Errorf("got %+v with %+v, %v", built, built.Service, err)
	}
}
