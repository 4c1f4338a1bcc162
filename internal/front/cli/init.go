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
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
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
			source, err := cardSource(cmd, args[0])
			if err != nil {
				return err
			}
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
	cmd.Flags().StringVar(&upstream, "upstream", "", "The agent's address (default: the card's URL, or else the address in the card)")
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

	auth       []string
	server     map[string][]string // options of the HTTP server
	clientAuth bool
}

var plainToken = regexp.MustCompile(`^[\pL\pN_/:.+=@%~*?&>\[\]-]+$`)

// fitsCaddyfile reports whether text can be quoted so that it stays text. Braces cannot:
// Caddy expands {$NAME} even inside quotes, and a card must not get at the environment.
func fitsCaddyfile(text string) bool {
	return text == printable(text) && !strings.ContainsAny(text, "{}`")
}

// token quotes text that is not ours, and fails the draft if it cannot.
func (d *draft) token(text string) string {
	if !fitsCaddyfile(text) {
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
	d.writeAuth()
	source := d.source()
	agent, err := locateAgent(d.card, d.from.Location, upstream)
	if err != nil {
		d.err = err
		return ""
	}
	public, err := url.Parse(strings.TrimRight(cmp.Or(publicText, d.loopbackURL(agent)), "/"))
	if err != nil || !fetch.IsURL(public.String()) || public.Hostname() == "" || public.User != nil || d.clientAuth && public.Scheme != "https" {
		d.err = errors.New("--public-url must be an http:// or https:// URL, and https:// for a card with mutual TLS")
		return ""
	}

	name := agentName(d.card.GetName())
	endpoints, dropped := d.card.ReachableEndpoints(public, agent.reaches)
	card, agentAuth := d.cardAndAgentAuth(source, agent.servesCard)
	route := slices.Concat([]string{"a2a {"}, card, []string{
		"public_url " + d.token(public.String()),
		"# The signing key and task ownership are stored under this name. Give each agent its own, and keep it.",
		"name " + d.token(name),
	}, d.interfaces(endpoints, dropped, public), d.auth, agentAuth, []string{
		"# The calls that each caller may make in a minute.", "rate_limit 600 1m",
		"# A message that a caller sends again within 24 hours does not run twice.", "deduplicate", "}",
	}, d.proxies(agent, endpoints))
	if public.Path != "" {
		route = slices.Concat([]string{
			"# Clients drop a slash at the end, which handle_path needs.", "rewrite " + d.token(public.Path) + " " + d.token(public.EscapedPath()+"/"),
			"handle_path " + d.token(public.Path+"/*") + " {",
		}, route, []string{"}", "# Without this line, Caddy answers every other path with an empty 200.", "respond 404"})
	}

	site := []string{d.token(public.Scheme+"://"+public.Host) + " {"}
	if publicText == "" {
		if !d.clientAuth {
			site[0] = "http://localhost:" + public.Port() + ", " + site[0]
		}
		site = append(site, "bind 127.0.0.1")
	} else if host, isLoopback := loopbackAddress(public.Hostname()); isLoopback {
		site = append(site, "# Without this line, Caddy listens on every address of this machine.", "bind "+host)
	}
	if d.clientAuth {
		d.env = append(d.env, "A2A_CLIENT_CA_FILE")
		site = append(site, "tls {", "client_auth {", "mode verify_if_given", "trust_pool file {$A2A_CLIENT_CA_FILE}", "}", "}")
	}
	site = slices.Concat(site, []string{"log"}, route, []string{"}"})

	head := []string{"# Before running this, set: " + strings.Join(d.env, " ")}
	return indent(slices.Concat(head, d.globalOptions(name, slices.ContainsFunc(endpoints, isGRPC) && public.Scheme == "http"), site))
}

var notInName = regexp.MustCompile(`[^\pL\pN]+`)

// agentName makes the argument of `name` from the name in a card. It is one short word,
// so it can be part of a file's name too.
func agentName(cardName string) string {
	const maxBytes = 48
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(cardName), "-"), "-")
	name = strings.ToValidUTF8(name[:min(len(name), maxBytes)], "")
	return cmp.Or(strings.TrimSuffix(name, "-"), "agent")
}

// interfaces returns notes on the endpoints that are left out or wrong. It adds `interface`
// lines if the gateway would not publish the right endpoints by itself.
func (d *draft) interfaces(endpoints []protocol.Endpoint, dropped []agentcard.Finding, public *url.URL) (lines []string) {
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
	}
	byDefault, _ := d.card.Endpoints(public, d.from.Locations()...)
	switch {
	case !slices.Equal(guesses, endpoints):
		lines = append(lines, d.note("The card names no usable endpoint. Correct the guess in the `interface` line.")...)
	case !slices.Equal(byDefault, endpoints):
		lines = append(lines, "# The card has interfaces at several addresses. These lines publish those that the proxies below reach.")
	default:
		return lines
	}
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

// source returns the argument of `card`.
func (d *draft) source() string {
	location := d.from.Location
	if u, err := url.Parse(location); err == nil && fetch.IsURL(location) {
		if u.User != nil || u.RawQuery != "" { // may be secret
			return d.variable("card", "url")
		}
		return d.token(location)
	}
	path, err := filepath.Abs(location)
	d.err = cmp.Or(d.err, err)
	return d.token(path)
}

// loopbackURL returns the default public URL, on a port that the agent does not use.
func (d *draft) loopbackURL(agent *agentLocation) string {
	origin, port := "http://127.0.0.1:", 8080
	if d.clientAuth {
		origin, port = "https://localhost:", 8443
	}
	for agent.usesPort(strconv.Itoa(port)) {
		port++
	}
	return origin + strconv.Itoa(port)
}

func (d *draft) globalOptions(name string, h2c bool) []string {
	lines := slices.Concat([]string{"{"}, d.admin(name), []string{"# Streams never end by themselves.", "grace_period 30s"})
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
	return append(lines, "}", "")
}

// maxSocketPath is the longest path of a Unix socket on macOS and the BSDs, in bytes.
// Linux allows four more.
const maxSocketPath = 103

// admin returns the lines that put Caddy's admin API on a Unix socket in the current
// directory. Caddy gives the socket the mode 0200, so no other user can connect to it.
func (d *draft) admin(name string) []string {
	lines := []string{
		"# Whoever reaches the admin API can replace this config. Only Caddy's user can open this",
		"# socket, so run the agent as another user. Stop Caddy with `caddy stop --config Caddyfile`.",
	}
	file := name + ".admin.sock"
	path, err := filepath.Abs(file)
	// Caddy reads what follows a | as the socket's mode.
	if err != nil || len(path) > maxSocketPath || !fitsCaddyfile(path) || strings.Contains(path, "|") {
		path = file
		lines = append(lines, "# The path is relative, so run `caddy reload` and `caddy stop` in the directory where Caddy started.")
	}
	return append(lines, "admin "+d.token("unix/"+path))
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

// loopbackAddress returns the address to listen on for a host that is on loopback.
func loopbackAddress(host string) (_ string, isLoopback bool) {
	if strings.HasSuffix("."+strings.ToLower(host), ".localhost") {
		return "127.0.0.1", true
	}
	return host, net.ParseIP(host).IsLoopback()
}
