package audit

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// disk takes as many bytes as it has room for. It hangs until stall is closed, if it has that.
type disk struct {
	mu      sync.Mutex
	room    int
	written strings.Builder
	stall   chan struct{}
}

var errFull = errors.New("no space left")

func (d *disk) Write(p []byte) (int, error) {
	if d.stall != nil {
		<-d.stall
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	n, _ := d.written.Write(p[:min(len(p), d.room)])
	d.room -= n
	if n < len(p) {
		return n, errFull
	}
	return n, nil
}

func (*disk) Close() error { return nil }

func (d *disk) free() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room = 1 << 40
}

func TestAFullDiskLosesNoResponseAndTearsNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{room: 10}
		l := NewLog(d, func(error) {}, func() { t.Error("an entry was lost") })
		first := l.writeNow(t.Context(), []byte("send\n"))
		l.add([]byte("response\n"))
		refused := l.writeNow(t.Context(), []byte("refused send\n"))
		l.add([]byte("later\n"))
		time.Sleep(time.Minute)
		if first != nil || !errors.Is(refused, errFull) || l.Err() == nil {
			t.Errorf("the sends got %v and %v", first, refused)
		}
		d.free()
		if err := errors.Join(l.writeNow(t.Context(), []byte("again\n")), l.Err(), l.Close()); err != nil || d.written.String() != "send\nresponse\nlater\nagain\n" {
			t.Errorf("the record is %q: %v", d.written.String(), err)
		}
	})
}

func TestAWriterThatHangsHoldsNoResponseBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, lost, start := &disk{room: 1 << 40, stall: make(chan struct{})}, 0, time.Now()
		l := NewLog(d, func(error) {}, func() { lost++ })
		large := []byte(strings.Repeat("a", 1<<20-1) + "\n")
		l.add(large)
		if err := l.writeNow(t.Context(), []byte("refused send\n")); !errors.Is(err, errBehind) || time.Since(start) != patience {
			t.Errorf("a send got %v after %v", err, time.Since(start))
		}
		for range maxQueued>>20 + 5 {
			l.add(large)
		}
		if err := l.writeNow(t.Context(), []byte("refused send\n")); !errors.Is(err, errBehind) || time.Since(start) != patience || lost != 5 {
			t.Errorf("a send got %v after %v, and %d entries were lost", err, time.Since(start), lost)
		}
		close(d.stall)
		if err := l.Close(); err != nil || strings.Contains(d.written.String(), "refused") || !strings.Contains(d.written.String(), `"outcome":"lost","entries":5`) {
			t.Errorf("the record ends with %q: %v", d.written.String()[d.written.Len()-200:], err)
		}
	})
}
