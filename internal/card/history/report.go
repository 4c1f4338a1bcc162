package history

import (
	"slices"
	"strings"
	"unicode/utf8"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// Limits on the log of one change.
const (
	fieldsPerEntry = 200
	maxEntries     = 20
	maxText        = 2000 // bytes of a path or a value
	// surroundings is how many bytes of a long value are shown before its first difference.
	surroundings = 40
)

// report logs a change. It says whether the log has all of it, since an agent could hide a change among many.
func (l *Log) report(content agentcard.Content, refusal error) {
	changes := content.ChangesFrom(l.inForce)
	shown := changes[:min(len(changes), maxEntries*fieldsPerEntry)]
	isWhole := len(shown) == len(changes)
	for i, c := range shown {
		old, current := fromFirstDifference(c.Old, c.New)
		shown[i] = agentcard.Change{Field: wire.Clip(c.Field, maxText), Old: wire.Clip(old, maxText), New: wire.Clip(current, maxText)}
		isWhole = isWhole && !c.IsRedacted && max(len(c.Field), len(old), len(current)) <= maxText
	}
	l.OnChange(refusal == nil)
	message, logger := "card changed", l.Logger.With(
		zap.String("event", "card_changed"), zap.Bool("accepted", refusal == nil), zap.String("digest", content.Digest()), zap.String("previous_digest", l.inForce.Digest()),
		zap.Int("changed_fields", len(changes)), zap.Bool("logged_whole", isWhole), zap.Error(refusal))
	for some := range slices.Chunk(shown, fieldsPerEntry) {
		logger.Warn(message, zap.Reflect("changes", some))
		message = "card changed in further fields"
	}
}

// fromFirstDifference leaves out most of what two long values begin with alike.
func fromFirstDifference(a, b string) (_, _ string) {
	alike := 0
	for alike < min(len(a), len(b)) && a[alike] == b[alike] {
		alike++
	}
	if max(len(a), len(b)) <= maxText || alike <= surroundings {
		return a, b
	}
	start := alike - surroundings
	start += strings.IndexFunc(a[start:alike]+" ", func(r rune) bool { return r != utf8.RuneError })
	return "…" + a[start:], "…" + b[start:]
}
