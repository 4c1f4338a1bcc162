package history

import (
	"context"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.uber.org/zap"
)

// maxCallers is how many callers' cards are remembered.
const maxCallers = 128

// PerCaller is the memory of an extended card that the agent gives each caller by itself. Two callers may well
// get different cards, so a change is one between two cards for the same caller. It outlasts a reload.
type PerCaller struct {
	mu      sync.Mutex
	callers *simplelru.LRU[string, *Memory]
}

// NewPerCaller returns an empty memory.
func NewPerCaller() *PerCaller {
	callers, _ := simplelru.NewLRU[string, *Memory](maxCallers, nil) // fails only for a size below 1
	return &PerCaller{callers: callers}
}

// Note is [Log.Note] for a card that a caller gets.
func (p *PerCaller) Note(ctx context.Context, caller string, document []byte, logger *zap.Logger, onChange func(accepted bool)) {
	p.mu.Lock()
	memory, known := p.callers.Get(caller)
	if !known {
		memory = new(Memory)
		p.callers.Add(caller, memory)
	}
	p.mu.Unlock()
	(&Log{Memory: memory, Logger: logger, OnChange: onChange}).Note(ctx, document, nil)
}
