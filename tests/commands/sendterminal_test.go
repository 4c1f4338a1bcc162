//go:build linux

package commands

import (
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestSendAsksOnATerminal(t *testing.T) {
	t.Parallel()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)
	defer keyboard.Close()
	Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)
	defer terminal.Close()

	a, c, answers := GoAgent(t), NewCaddy(t), new(testkit.Log)
	send := c.Command("a2a", "send", "http://"+a.Address, "ask")
	send.Stdin, send.Stdout = terminal, answers
	_, err = io.WriteString(keyboard, "ask\n\nthe second\n")
	Must(t, err)
	Must(t, send.Run())
	if got := answers.String(); got != "Which one?\nWhich one?\nthe second\n" || a.Runs.Load() != 3 {
		t.Errorf("after %d messages, it has printed %q", a.Runs.Load(), got)
	}
	// Without a terminal, it ends with the question.
	c.ExpectCLI(Words("send", "http://"+a.Address, "ask"), 0, "Which one?", "To answer it, add --task ")
}
