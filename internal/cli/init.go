package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/address"
	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/internal/snapshot"
	"github.com/caddya2a/caddy-a2a/protocol"
)

func initCommand() *cobra.Command {
	var publicURL, upstream string
	cmd := &cobra.Command{
		Use:   "init <file|URL>",
		Short: "Prints a Caddyfile for an agent",
		Long:  "Prints a Caddyfile that is ready to run once the environment variables named in it are set.",
		Args:  cobra.ExactArgs(1),
		RunE: run(func(cmd *cobra.Command, args []string, o output) error {
			header, err := cardHeader(cmd)
			if err != nil {
				return err
			}
			source := &cardcache.Source{Location: args[0], Header: header}
			card, err := readCard(cmd.Context(), source)
			if err != nil {
				return err
			}
			d := &draft{card: card, from: source, env: []string{}, notes: []string{}, server: map[string][]string{}}
			caddyfile := d.write(publicURL, upstream)
			if d.err != nil {
				return d.err
			}
			if o.json {
				o.encode(map[string]any{"caddyfile": caddyfile, "env": d.env, "notes": d.notes})
				return nil
			}
			for _, note := range d.notes { // the Caddyfile itself may go unread into a file
				line(o.err, "Note: %s", note)
			}
			_, err = io.WriteString(o.out, caddyfile)
			return err
		}),
	}
	cmd.Flags().StringVar(&publicURL, "public-url", "", "The address that clients will use (default: a port on loopback)")
	cmd.Flags().StringVar(&upstream, "upstream", "", "The agent's address (default: the card's URL, or else its first interface)")
	addHeaderFlag(cmd)
	return cmd
}

// draft is a Caddyfile in the making. Its parts are lines without indentation.
type draft struct {
	card  *agentcard.Card
	from  *cardcache.Source
	env   []string
	notes []string
	err   error

	auth, logFilters []string
	queryKeys        []string
	server           map[string][]string // options of the HTTP server
	clientAuth       bool
}

var plainToken = regexp.MustCompile(`^[\pL\pN_/:.+=@%~*?&>\[\]-]+$`)

// token quotes text that is not ours. Braces are refused: Caddy expands {$NAME}
// even inside quotes, and a card must not get at the environment.
func (d *draft) token(text string) string {
	if text != printable(text) || strings.ContainsAny(text, "{}`") {
		d.err = cmp.Or(d.err, fmt.Errorf("%q cannot be written in a Caddyfile", text))
	}
	if plainToken.MatchString(text) && text != "import" {
		return text
	}
	return "`" + text + "`"
}

// withoutBraces is for comments, in which Caddy expands {$NAME} too.
var withoutBraces = strings.NewReplacer("{", "(", "}", ")")

// note records what the operator has to know, and returns it as a comment.
func (d *draft) note(text string) (lines []string) {
	d.notes = append(d.notes, text)
	for sentence := range strings.SplitAfterSeq(withoutBraces.Replace(printable(text)), ". ") {
		lines = append(lines, "# "+strings.TrimSpace(sentence))
	}
	return lines
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]+`)

// variable returns the placeholder for a value that the operator fills in.
func (d *draft) variable(words ...string) string {
	name := notInVariable.ReplaceAllString(strings.ToUpper("A2A_"+strings.Join(words, "_")), "_")
	for slices.Contains(d.env, name) {
		name += "_2"
	}
	d.env = append(d.env, name)
	return "{env." + name + "}"
}

func (d *draft) write(publicText, upstream string) string {
	location := d.from.Location
	d.writeAuth()
	source, agent := d.source(location)
	cardOrigin := agent
	if upstream != "" {
		var err error
		if agent, err = url.Parse(upstream); err != nil || !fetch.IsURL(upstream) || strings.Trim(agent.Path, "/") != "" {
			d.err = errors.New("--upstream must be an http:// or https:// URL without a path; the card gives the paths")
			return ""
		}
	}
	public, err := url.Parse(strings.TrimRight(cmp.Or(publicText, d.loopbackURL(agent)), "/"))
	if err != nil || !fetch.IsURL(public.String()) || public.Hostname() == "" || public.User != nil || d.clientAuth && public.Scheme != "https" {
		d.err = errors.New("--public-url must be an http:// or https:// URL, and https:// for a card with mutual TLS")
		return ""
	}

	endpoints, dropped := d.card.Endpoints(public)
	card, agentAuth := d.cardAndAgentAuth(source, fetch.IsURL(location) && fetch.SameOrigin(cardOrigin, agent))
	route := slices.Concat([]string{"a2a {"}, card, []string{"public_url " + d.token(public.String())}, d.interfaces(endpoints, dropped),
		d.auth, agentAuth, []string{"# isolate_tasks  # keeps callers out of each other's tasks", "}"})
	grpc := slices.ContainsFunc(endpoints, func(e protocol.Endpoint) bool { return e.Binding == protocol.GRPC })
	route = append(route, d.proxy(agent, grpc)...)
	if public.Path != "" {
		route = slices.Concat([]string{
			"# Clients drop a slash at the end, which handle_path needs.", "rewrite " + d.token(public.Path) + " " + d.token(public.EscapedPath()+"/"),
			"handle_path " + d.token(public.Path+"/*") + " {",
		}, route, []string{"}"})
	}

	site := []string{d.token(public.Scheme+"://"+public.Host) + " {"}
	if publicText == "" {
		if !d.clientAuth {
			site[0] = "http://localhost:" + public.Port() + ", " + site[0]
		}
		site = append(site, "bind 127.0.0.1")
	}
	if d.clientAuth {
		d.env = append(d.env, "A2A_CLIENT_CA_FILE")
		site = append(site, "tls {", "client_auth {", "mode verify_if_given", "trust_pool file {$A2A_CLIENT_CA_FILE}", "}", "}")
	}
	site = slices.Concat(site, []string{"log"}, route, []string{"}"})

	head := []string{"# Before running this, set: " + strings.Join(d.env, " ")}
	return indent(slices.Concat(head, d.globalOptions(grpc && public.Scheme == "http"), site))
}

// interfaces returns the lines for endpoints that are left out, missing or wrong.
func (d *draft) interfaces(endpoints []protocol.Endpoint, dropped []agentcard.Finding) (lines []string) {
	for _, finding := range dropped {
		lines = append(lines, d.note("An interface is left out. "+finding.String())...)
	}
	for _, finding := range snapshot.AtCardsAddress(endpoints, d.from) {
		lines = append(lines, d.note("The endpoint "+finding.Message)...)
	}
	guesses := slices.Clone(endpoints)
	for i, e := range endpoints {
		if likely, isCard := address.OfCard(e.Path); isCard {
			guesses[i].Path, guesses[i].Query = likely, ""
		}
	}
	if len(endpoints) == 0 {
		guesses = []protocol.Endpoint{{Binding: protocol.JSONRPC, Version: d.card.LikelyVersion, Path: "/"}}
	} else if slices.Equal(guesses, endpoints) {
		return lines
	}
	lines = append(lines, d.note("The card names no usable endpoint. Correct the guess in the `interface` line.")...)
	for _, e := range guesses {
		option := "interface " + string(e.Binding) + " " + string(e.Version)
		if e.Binding != protocol.GRPC {
			option += " " + d.token(strings.TrimSuffix(e.Path+"?"+e.Query, "?"))
		}
		if e.Tenant == "" {
			lines = append(lines, option)
		} else {
			lines = append(lines, option+" {", "tenant "+d.token(e.Tenant), "}")
		}
	}
	return lines
}

// source returns the argument of `card`, and the agent's address if it is known.
func (d *draft) source(location string) (string, *url.URL) {
	if u, err := url.Parse(location); err == nil && fetch.IsURL(location) {
		agent := &url.URL{Scheme: u.Scheme, Host: u.Host}
		if u.User != nil || u.RawQuery != "" { // may be secret
			return d.variable("card", "url"), agent
		}
		return d.token(location), agent
	}
	path, err := filepath.Abs(location)
	d.err = cmp.Or(d.err, err)
	origins := d.card.Origins()
	if len(origins) == 0 {
		return d.token(path), nil
	}
	// A gRPC address does not say whether it has TLS; another at its port does.
	agent := origins[0]
	if slices.ContainsFunc(origins, func(u *url.URL) bool { return u.Scheme == "http" && u.Host == agent.Host }) {
		agent.Scheme = "http"
	}
	if ip := net.ParseIP(agent.Hostname()); ip.IsUnspecified() {
		_, port, _ := net.SplitHostPort(fetch.HostPort(agent))
		agent.Host = "127.0.0.1:" + port
	}
	return d.token(path), agent
}

func (d *draft) loopbackURL(agent *url.URL) string {
	switch {
	case d.clientAuth:
		return "https://localhost:8443"
	case agent != nil && agent.Port() == "8080":
		return "http://127.0.0.1:8081"
	}
	return "http://127.0.0.1:8080"
}

func (d *draft) proxy(agent *url.URL, grpc bool) []string {
	switch {
	case agent == nil:
		return []string{"# The agent's host:port.", "reverse_proxy " + d.variable("upstream")}
	case agent.Scheme == "https":
		return []string{"reverse_proxy " + d.token("https://"+agent.Host)}
	case grpc:
		host := fetch.HostPort(agent)
		return append([]string{"@grpc protocol grpc", "reverse_proxy @grpc " + d.token("h2c://"+host)}, d.bufferingProxy(host)...)
	}
	return d.bufferingProxy(agent.Scheme + "://" + agent.Host)
}

// bufferingProxy returns a proxy that sends a small request's header and body in one write.
// It must not carry gRPC, as it would hold back a stream of requests. Over TLS it would make a
// failed handshake look like a call that the agent may have run.
func (d *draft) bufferingProxy(upstream string) []string {
	return []string{"reverse_proxy " + d.token(upstream) + " {", "# Sends a small request in one write.", "request_buffers 32KiB", "}"}
}

func (d *draft) globalOptions(h2c bool) []string {
	lines := []string{"{", "# Streams never end by themselves.", "grace_period 30s"}
	if h2c {
		d.server["protocols"] = []string{"h1", "h2c"}
	}
	if len(d.server) > 0 {
		lines = append(lines, "servers {")
		for _, option := range slices.Sorted(maps.Keys(d.server)) {
			lines = append(lines, option+" "+strings.Join(d.server[option], " "))
		}
		lines = append(lines, "}")
	}
	if d.queryKeys != nil {
		d.logFilters = slices.Concat(d.logFilters, []string{"request>uri query {"}, d.queryKeys, []string{"}"})
	}
	if d.logFilters != nil {
		lines = slices.Concat(lines, []string{"# Caddy logs requests as they arrived, API keys included.", "log default {", "format filter {"}, d.logFilters, []string{"}", "}"})
	}
	return append(lines, "}", "")
}

func indent(lines []string) string {
	var text strings.Builder
	depth := 0
	for _, l := range lines {
		if l == "}" {
			depth--
		}
		text.WriteString(strings.TrimRight(strings.Repeat("\t", depth)+l, "\t") + "\n")
		if strings.HasSuffix(l, "{") {
			depth++
		}
	}
	return text.String()
}
