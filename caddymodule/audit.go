package caddymodule

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/logging"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/step/audit"
)

// This file holds the option audit.

// Audit keeps a record of who said what.
type Audit struct {
	// Where the record goes: any of Caddy's log writers. Default: the file a2a/audit.log
	// in Caddy's data directory.
	OutputRaw json.RawMessage `json:"output,omitempty" caddy:"namespace=caddy.logging.writers inline_key=output"`
	// The most bytes of one text or data part that are recorded. Default: 16 KiB.
	MaxText int64 `json:"max_text,omitempty"`
}

const defaultMaxText, largestMaxText = 16 << 10, 1 << 20

// longestEntryMB is above the size of an entry that is nearly full, and then gets a text of control characters.
const longestEntryMB = 8

func (c *Config) auditOptions([]string) (options, func() error) {
	c.Audit = new(Audit)
	return options{"output": {module: c.Audit.parseOutput}, "max_text": value("<size>", &c.Audit.MaxText, parseSize)}, done
}

// parseOutput reads the rest of `output <writer> …`, as Caddy's log directive does.
func (a *Audit) parseOutput(d *caddyfile.Dispenser) error {
	if !d.NextArg() {
		return d.Err("expected `output <writer> ...`, such as: output file audit.log")
	}
	name := d.Val()
	if name == "stdout" || name == "stderr" || name == "discard" { // which have no syntax of their own
		a.OutputRaw = caddyconfig.JSONModuleObject(struct{}{}, "output", name, nil)
		if d.NextArg() {
			return d.Errf("`output %s` takes no argument", name)
		}
		return nil
	}
	writer, err := caddyfile.UnmarshalModule(d, "caddy.logging.writers."+name)
	if err == nil {
		a.OutputRaw = caddyconfig.JSONModuleObject(writer, "output", name, nil)
	}
	return err
}

func (h *Handler) configureAudit(s *settings, ctx caddy.Context, c *gateway.Config) {
	if h.Audit == nil {
		return
	}
	if h.Audit.MaxText < 0 || h.Audit.MaxText > largestMaxText {
		s.fail("audit: max_text: must be between 1 byte and 1MiB")
	}
	c.Audit = &audit.Options{MaxText: int(cmp.Or(h.Audit.MaxText, defaultMaxText)), HideKeys: func(text string) string { return h.app.redact(text) }}

	h.auditWriter = &logging.FileWriter{Filename: filepath.Join(caddy.AppDataDir(), "a2a", "audit.log")}
	if h.Audit.OutputRaw != nil {
		module, err := ctx.LoadModule(h.Audit, "OutputRaw")
		s.check("audit: output", err)
		h.auditWriter, _ = module.(caddy.WriterOpener)
	}
	switch writer := h.auditWriter.(type) {
	case nil:
		s.fail("audit: output: it is no log writer")
	case *logging.NetWriter:
		h.auditWriter = newSocketWriter(s, writer)
	case *logging.FileWriter:
		// Caddy would delete all but ten rolled files, and those after 90 days. Its library keeps them for a number below 0.
		writer.RollKeep, writer.RollKeepDays = cmp.Or(writer.RollKeep, -1), cmp.Or(writer.RollKeepDays, -1)
		if writer.RollSizeMB > 0 && writer.RollSizeMB < longestEntryMB {
			s.fail("audit: output: roll_size must be at least %dMiB, as no entry may be larger than a file", longestEntryMB)
		}
		if isLogFile(ctx, writer.String()) {
			s.fail("audit: output: one of Caddy's logs writes to %s; the record holds content, so it needs a file of its own", writer)
		}
	}
}

// openRecord returns the log that all agents with the same output share.
func (h *Handler) openRecord() (*audit.Log, error) {
	output, identity := h.auditWriter.String(), h.auditWriter.WriterKey()
	_, isFile := h.auditWriter.(*logging.FileWriter)
	if isFile { // whose key has the name as it is written
		identity = "file:" + output
	}
	return share(h, identity, func() (*audit.Log, error) {
		out, err := h.auditWriter.OpenWriter()
		if err != nil {
			return nil, fmt.Errorf("audit: %w", err)
		}
		h.logger.Info("keeping the audit record", zap.String("event", "audit_opened"), zap.String("output", output))
		paced := &rate.Sometimes{Interval: time.Minute}
		log := audit.NewLog(out, func(err error) {
			auditErrors.Inc()
			paced.Do(func() {
				storeLogger().Error("the audit record cannot be written, so sends are refused", zap.String("event", "audit_not_written"), zap.String("output", output), zap.Error(err))
			})
		}, auditLosses.Inc)
		if isFile && endsInsideLine(output) {
			log.EndLine()
		}
		return log, nil
	})
}

// endsInsideLine reports whether a full disk has left a file with the beginning of a line.
func endsInsideLine(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return false
	}
	file, err := os.Open(path) //nolint:gosec // the operator has named it
	if err != nil {
		return false
	}
	defer file.Close()
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}
