package turns

import (
	"context"
	"errors"
	"testing"
)

func TestAKeyHasSoManyTurnsAndThenNoEntry(t *testing.T) {
	var table Table[string]
	take := func(key string) func() {
		end, err := table.Take(t.Context(), key, 2)
		if err != nil {
			t.Fatal(err)
		}
		return end
	}
	first, second, other := take("a"), take("a"), take("b")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := table.Take(ended, "a", 2); !errors.Is(err, context.Canceled) {
		t.Errorf("a third turn got %v", err)
	}
	first()
	for _, end := range []func(){take("a"), second, other} {
		end()
	}
	if len(table.byKey) > 0 {
		t.Errorf("%d entries are left", len(table.byKey))
	}
}
