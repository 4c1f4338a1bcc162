//go:build linux

package tests

import (
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestSendAsksOnATerminal(t *testing.T) {
	t.Parallel()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer keyboard.Close()
	must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer terminal.Close()

	a, c, answers := goAgent(t), newCaddy(t), new(testkit.Log)
	send := c.command("a2a", "send", "http://"+a.address, "ask")
	send.Stdin, send.Stdout = terminal, answers
	_, err = io.WriteString(keyboard, "ask\n\nthe second\n")
	must(t, err)
	must(t, send.Run())
	if got := answers.String(); got != "Which one?\nWhich one?\nthe second\n" || a.runs.Load() != 3 {
		t.Errorf("after %d messages, it has printed %q", a.runs.Load(), got)
	}
	// Without a terminal, it ends with the question.
	c.expectCLI(words("send", "http://"+a.address, "ask"), 0, "Which one?", "To answer it, add --task ")
}
