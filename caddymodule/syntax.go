package caddymodule

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/dustin/go-humanize"
)

// option is the syntax of one Caddyfile line. Errors name the line and show its
// usage, and never repeat its arguments, which may be secret.
type option struct {
	// usage shows the arguments: <required>, [<optional>] and <more...>. It also
	// decides how many there may be.
	usage   string
	repeats bool
	set     func(args []string) error
	// block returns the options of the line's block, and what to do after it.
	block func(args []string) (options, func() error)
	// module reads the rest of a line, and its block, whose syntax is a module's own.
	module func(*caddyfile.Dispenser) error
}

type options map[string]option

func (o option) accepts(n int) bool {
	words := strings.Count(o.usage, "<")
	return n >= words-strings.Count(o.usage, "[") && (n <= words || strings.Contains(o.usage, "..."))
}

// parse reads the block of the option owner, which follows the current token. An entry
// named "*" takes every line, with its first word as the first argument.
func (all options) parse(d *caddyfile.Dispenser, owner string) error {
	seen := map[string]bool{}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		name := d.Val()
		o, ok := all[name]
		var args []string
		if o.module == nil {
			args = d.RemainingArgs()
		}
		if each, takesAll := all["*"]; takesAll {
			o, ok, args = each, true, append([]string{name}, args...)
		}
		switch {
		case len(all) == 0:
			return d.Errf("`%s` takes no block here", owner)
		case !ok && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_") != "": // a secret on a line of its own, perhaps
			return d.Errf("expected one of: %s", all.names())
		case !ok:
			return d.Errf("unknown option %q; expected one of: %s", name, all.names())
		case seen[name] && !o.repeats:
			return d.Errf("%s is given twice", name)
		}
		seen[name] = true
		if err := o.parse(d, name, args); err != nil {
			return err
		}
	}
	return nil
}

// parse takes a line's arguments, and reads its block.
func (o option) parse(d *caddyfile.Dispenser, name string, args []string) error {
	if o.module != nil {
		return o.module(d)
	} else if !o.accepts(len(args)) {
		return d.Errf("expected `%s`", strings.TrimSpace(name+" "+o.usage))
	}
	inner, finish := options{}, done
	if o.block != nil {
		inner, finish = o.block(args)
	} else if err := o.set(args); err != nil {
		return d.Errf("%s: %v", name, err)
	}
	if err := inner.parse(d, name); err != nil {
		return err
	}
	if err := finish(); err != nil {
		return d.Errf("%s: %v", name, err)
	}
	return nil
}

func (all options) names() string { return strings.Join(slices.Sorted(maps.Keys(all)), ", ") }

// value is an option with one argument.
func value[T any](usage string, into *T, parse func(string) (T, error)) option {
	return option{usage: usage, set: func(args []string) (err error) {
		*into, err = parse(args[0])
		return err
	}}
}

// pointer is value for a field whose absence differs from its zero.
func pointer[T any](usage string, into **T, parse func(string) (T, error)) option {
	return value(usage, into, func(text string) (*T, error) {
		parsed, err := parse(text)
		return &parsed, err
	})
}

func word(usage string, into *string) option {
	return value(usage, into, func(text string) (string, error) { return text, nil })
}

func words(usage string, into *[]string) option {
	return option{usage: usage, repeats: true, set: func(args []string) error {
		*into = append(*into, args...)
		return nil
	}}
}

func flag(into *bool) option {
	return option{set: func([]string) error {
		*into = true
		return nil
	}}
}

func duration(into *caddy.Duration) option { return value("<duration>", into, parseDuration) }

func parseDuration(text string) (caddy.Duration, error) {
	d, err := caddy.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, errors.New("expected a duration above 0 with its unit, such as 30s, 5m or 30d")
	}
	return caddy.Duration(d), nil
}

// parseDurationOrOff reads "off" and a zero duration as 0.
func parseDurationOrOff(text string) (caddy.Duration, error) {
	if d, err := caddy.ParseDuration(text); text == "off" || err == nil && d == 0 {
		return 0, nil
	}
	return parseDuration(text)
}

func parseSwitch(text string) (bool, error) {
	if text != "on" && text != "off" {
		return false, errors.New("expected on or off")
	}
	return text == "on", nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, errors.New("expected a whole number above 0")
	}
	return n, nil
}

func parseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errors.New("expected a size above 0, such as 512KiB or 16MiB")
	}
	return int64(size), nil
}

// parseModule reads the rest of a line that goes on with the name of a module in a namespace, and returns
// that module's JSON.
func parseModule(d *caddyfile.Dispenser, option, namespace string) (json.RawMessage, error) {
	var kinds []string
	for _, module := range caddy.GetModules(namespace) {
		kinds = append(kinds, module.ID.Name())
	}
	if !d.NextArg() || !slices.Contains(kinds, d.Val()) {
		return nil, d.Errf("expected `%s <kind>`, with one of: %s", option, strings.Join(kinds, ", "))
	}
	kind := d.Val()
	module, err := caddyfile.UnmarshalModule(d, namespace+"."+kind)
	if err != nil {
		return nil, err
	}
	return caddyconfig.JSONModuleObject(module, "kind", kind, nil), nil
}
