// Package history tells the operator of each change to an agent's card, field by field. It keeps the
// card in force in Caddy's storage, so that it also notices a change made while the gateway was down.
package history

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/agentcard"
)

// Memory is what is known of one card's past. It outlasts a reload, and its zero value is ready for use.
type Memory struct {
	mu      sync.Mutex
	loaded  bool
	inForce agentcard.Content
	// isNewer says that a later release has written the stored card, which then stays as it is.
	isNewer bool
	// document is the hash of the one that was last noted, and accepted says whether it was.
	document [sha256.Size]byte
	accepted bool
	// refused is the content whose refusal was last reported.
	refused agentcard.Content
}

// Storage is the part of Caddy's storage that is needed here.
type Storage interface {
	// Load returns an error that wraps [fs.ErrNotExist] for a name that has nothing.
	Load(ctx context.Context, name string) ([]byte, error)
	Store(ctx context.Context, name string, value []byte) error
}

// Log reports the changes of one card.
type Log struct {
	*Memory
	// Storage is nil for a card that is kept only in memory.
	Storage Storage
	// Name is that of the card in the storage.
	Name     string
	Logger   *zap.Logger
	OnChange func(accepted bool)
}

// Note takes a document that has been read, with the reason why it is not used or nil. It reports each
// content that differs from that in force once, and once more if that is accepted after all.
func (l *Log) Note(ctx context.Context, document []byte, refusal error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	hash, accepted := sha256.Sum256(document), refusal == nil
	if hash == l.document && accepted == l.accepted {
		return
	}
	l.document, l.accepted = hash, accepted
	content, err := agentcard.ContentOf(document)
	if err != nil { // It has no fields, and the failed refresh is logged.
		return
	}
	if !l.loaded && l.Storage != nil {
		l.loaded = true
		l.noteFailure(l.load(ctx))
	}
	isChange := !bytes.Equal(content, l.inForce)
	if isChange && l.inForce != nil && (accepted || !bytes.Equal(content, l.refused)) {
		l.report(content, refusal)
	}
	if !accepted {
		l.refused = content
		return
	}
	l.inForce, l.refused = content, nil
	if isChange && !l.isNewer && l.Storage != nil {
		l.noteFailure(l.save(ctx))
	}
}

// noteFailure is no error of the gateway's, which may well run on storage that it can only read.
func (l *Log) noteFailure(err error) {
	if err != nil {
		l.Logger.Info("the card is not kept in Caddy's storage, so a change during a restart goes unreported", zap.String("event", "card_not_kept"), zap.Error(err))
	}
}

// formatVersion is that of storedCard.
const formatVersion = 1

type storedCard struct {
	Version int             `json:"version"`
	Card    json.RawMessage `json:"card"`
}

func (l *Log) load(ctx context.Context) error {
	text, err := l.Storage.Load(ctx, l.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var stored storedCard
	if err := json.Unmarshal(text, &stored); err != nil {
		return fmt.Errorf("%s: %w", l.Name, err)
	}
	if stored.Version > formatVersion {
		l.isNewer = true
		return fmt.Errorf("%s has the format %d of a later release", l.Name, stored.Version)
	}
	l.inForce, err = agentcard.ContentOf(stored.Card)
	return err
}

func (l *Log) save(ctx context.Context) error {
	return l.Storage.Store(ctx, l.Name, fmt.Appendf(nil, `{"version":%d,"card":%s}`, formatVersion, l.inForce))
}
