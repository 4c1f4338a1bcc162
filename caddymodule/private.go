package caddymodule

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Caddy has no hook for some things that the gateway needs in order to be safe, such as changing what
// Caddy logs of a request, and replacing one of its placeholders. This file reaches the private
// fields for those. If another version of Caddy lacks one of them, no config loads.

// privateField returns a pointer to a field of a struct, or nil if there is none of that type.
func privateField[T any](structPointer any, name string) *T {
	field := reflect.ValueOf(structPointer).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return unlocked(field).Addr().Interface().(*T)
}

// unlocked returns a private field as one that may be read and set.
func unlocked(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

var errOtherCaddy = errors.New("the a2a module cannot keep credentials out of the logs of this version of Caddy, or cannot give its handlers the right placeholders; build with the version in the module's go.mod")

// providersField is the list in which a replacer looks for a placeholder.
var providersField, hasProviders = reflect.TypeFor[caddy.Replacer]().FieldByName("providers")

// checkPrivateFields fails unless the fields that are used by name are there.
func checkPrivateFields() error {
	server := new(caddyhttp.Server)
	if !hasProviders || providersField.Type.Kind() != reflect.Slice ||
		privateField[*zap.Logger](server, "accessLogger") == nil || privateField[*zap.Logger](server, "errorLogger") == nil ||
		privateField[*caddy.Config](new(caddy.Context), "cfg") == nil ||
		privateField[map[string][]caddy.Module](new(caddy.Context), "moduleInstances") == nil ||
		privateField[zapcore.Core](new(caddy.CustomLog), "core") == nil {
		return errOtherCaddy
	}
	return nil
}

// causeOf returns why a dial has failed, which Caddy does not let [errors.Is] see. With a version of
// Caddy that has another field for it, a dial is merely not tried again.
func causeOf(failure reverseproxy.DialError) error {
	if cause := privateField[error](&failure, "error"); cause != nil {
		return *cause
	}
	return failure
}

// adminListener returns where the config that is being provisioned has its admin API, or "" for the default.
func adminListener(ctx caddy.Context) string {
	if config := *privateField[*caddy.Config](&ctx, "cfg"); config != nil && config.Admin != nil {
		return config.Admin.Listen
	}
	return ""
}

// isLogFile reports whether a log of the config that is being provisioned writes to an absolute path. With a
// version of Caddy that has another field for that, none seems to.
func isLogFile(ctx caddy.Context, path string) bool {
	config := *privateField[*caddy.Config](&ctx, "cfg")
	if config == nil || config.Logging == nil {
		return false
	}
	for _, log := range config.Logging.Logs {
		if opener := privateField[caddy.WriterOpener](log, "writerOpener"); opener != nil && *opener != nil && (*opener).String() == path {
			return true
		}
	}
	return false
}

// mapFirst is [caddy.Replacer.Map] for a provider that is asked before all others.
func mapFirst(repl *caddy.Replacer, provider caddy.ReplacerFunc) {
	repl.Map(provider)
	providers := unlocked(reflect.ValueOf(repl).Elem().FieldByIndex(providersField.Index))
	swap := reflect.Swapper(providers.Interface())
	for i := providers.Len() - 1; i > 0; i-- {
		swap(i, i-1)
	}
}

// wrapLogs puts a wrapper around the logs of the config that is being provisioned: around the
// loggers that its HTTP modules have already, and around the cores from which all further
// loggers are made.
func wrapLogs(ctx caddy.Context, wrap func(zapcore.Core) zapcore.Core) {
	if config := *privateField[*caddy.Config](&ctx, "cfg"); config != nil && config.Logging != nil {
		for _, log := range config.Logging.Logs {
			core := privateField[zapcore.Core](log, "core")
			*core = wrap(*core)
		}
	}
	modules := ctx.Modules() // those that are still being provisioned
	for id, instances := range *privateField[map[string][]caddy.Module](&ctx, "moduleInstances") {
		if strings.HasPrefix(id, "http.") {
			modules = slices.Concat(modules, instances)
		}
	}
	for _, module := range modules {
		wrapLoggersOf(module, wrap)
		if httpApp, ok := module.(*caddyhttp.App); ok {
			for _, server := range httpApp.Servers {
				wrapLoggersOf(server, wrap)
			}
		}
	}
}

// wrapLoggersOf replaces each logger among the fields of a struct.
func wrapLoggersOf(owner any, wrap func(zapcore.Core) zapcore.Core) {
	value := reflect.Indirect(reflect.ValueOf(owner))
	if value.Kind() != reflect.Struct || !value.CanAddr() {
		return
	}
	for _, field := range value.Fields() {
		if field.Type() == reflect.TypeFor[*zap.Logger]() && !field.IsNil() {
			logger := unlocked(field).Addr().Interface().(**zap.Logger)
			*logger = (*logger).WithOptions(zap.WrapCore(wrap))
		}
	}
}
