package webhook

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// zone is a resolver with fixed records, which makes no DNS queries.
type zone map[string]string

func (z zone) LookupNetIP(_ context.Context, _, host string) (addresses []netip.Addr, _ error) {
	for text := range strings.FieldsSeq(z[host]) {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	if addresses == nil {
		return nil, errors.New("no such host")
	}
	return addresses, nil
}

var names = zone{
	"public.test": "8.8.8.8 2600::1", "private.test": "10.1.2.3", "mapped.test": "::ffff:10.1.2.3",
	"mixed.test": "8.8.8.8 10.1.2.3", "mixed6.test": "8.8.8.8 fd00::1",
}

func verdict(t *testing.T, g *Guard, url string) *protocol.Error {
	err := g.Check(t.Context(), []protocol.Webhook{{URL: url, Field: "config.url"}})
	if err != nil && (err.Reason != protocol.InvalidParams || err.Field != "config.url" || !strings.Contains(err.Message, err.Field)) {
		t.Errorf("%s: refused with %+v", url, err)
	}
	return err
}

func judge(t *testing.T, allow []string, passes, refused string) *Guard {
	g, err := New(allow, names)
	testkit.Must(t, err)
	for url := range strings.FieldsSeq(passes) {
		if err := verdict(t, g, url); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
	for url := range strings.FieldsSeq(refused) {
		if verdict(t, g, url) == nil {
			t.Errorf("%s passes", url)
		}
	}
	return g
}

func TestOnlyPublicHTTPSPasses(t *testing.T) {
	g := judge(t, nil, `https://public.test/a?b=c HTTPS://PUBLIC.test.:8443 https://8.8.8.8 https://[2600::1] https://[64:ff9b::808:808]`, `
		http://public.test ftp://public.test file:///etc/hosts //public.test public.test https:// https:public.test
		https://localhost https://a.localhost https://LOCALHOST. https://intranet https://a.internal
		https://private.test https://mapped.test https://mixed.test https://mixed6.test https://unknown.test
		https://127.0.0.1 https://0.0.0.0 https://10.0.0.1 https://172.31.0.1 https://192.168.0.1 https://169.254.0.1
		https://100.64.0.1 https://198.18.0.1 https://224.0.0.1 https://255.255.255.255
		https://127.1 https://2130706433 https://0x7f000001 https://0177.0.0.1 https://0x7f.0.0.1 https://127.0.0.1. https://0
		https://①②⑦.0.0.1 https://127。0。0。1 https://%31%32%37.0.0.1
		https://[::1] https://[::] https://[fe80::1] https://[2600::1%25eth0] https://[fd00::1] https://[ff02::1]
		https://[::ffff:127.0.0.1] https://[::ffff:7f00:1] https://[::127.0.0.1] https://[64:ff9b::7f00:1] https://[2002:7f00:1::]
		https://public.test@10.0.0.1 https://10.0.0.1\@public.test https://10.0.0.1#@public.test`)
	if verdict(t, g, "https://private.test").Message != verdict(t, g, "https://unknown.test").Message {
		t.Error("a client can tell which internal names exist")
	}
}

func TestAllowListReplacesTheDefault(t *testing.T) {
	judge(t, []string{"hooks.test", "*.corp.test", "one.test:8080", "10.1.0.0/16", "127.0.0.1:9000", "fd00::1"},
		`http://hooks.test https://HOOKS.test:1 http://a.b.corp.test http://one.test:8080 http://10.1.9.9 http://private.test
		http://mapped.test http://127.0.0.1:9000 http://[fd00::1]:1`,
		`https://public.test https://hooks.test.public.test https://evilcorp.test https://corp.test http://one.test http://10.2.0.1
		http://mixed.test http://127.0.0.1:9001 ftp://hooks.test http://hooks.test@public.test`)
	for _, entry := range []string{"", "*", "https://hooks.test", "hooks.test/path", "10.0.0.0/33", "*.10.0.0.1"} {
		if _, err := New([]string{entry}, names); err == nil {
			t.Errorf("%q is taken as an entry", entry)
		}
	}
}
